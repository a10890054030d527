#!/bin/sh
# Builds a static binary and a .deb for each architecture.
#
#   VERSION=0.1.0 [ARCHES="amd64 arm64"] [NFPM=path] build.sh FOLDER
set -eu

nfpm_version=v2.48.0

if [ $# -ne 1 ] || [ -z "${VERSION:-}" ]; then
	echo "usage: VERSION=0.1.0 $0 FOLDER" >&2
	exit 2
fi
case $VERSION in
[!0-9]* | *[!0-9A-Za-z.+~-]*)
	echo "VERSION is \"$VERSION\", which Debian refuses: write one like 0.1.0 or 0.2.0~rc1" >&2
	exit 2
	;;
esac

umask 022
mkdir -p "$1"
out=$(CDPATH='' cd "$1" && pwd)
repo=$(CDPATH='' cd "$(dirname "$0")/../.." && pwd)

if [ -n "${NFPM:-}" ]; then
	nfpm=$(command -v "$NFPM") || {
		echo "NFPM is \"$NFPM\", which is not a program: correct it, or unset it" >&2
		exit 2
	}
	nfpm=$(realpath -s "$nfpm")
else
	nfpm=$repo/bin/tools/nfpm-$nfpm_version/nfpm
	[ -x "$nfpm" ] || GOBIN=$(dirname "$nfpm") go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
trap 'exit 1' HUP INT TERM
cd "$repo"

# build ARCH FILE
build() {
	CGO_ENABLED=0 GOOS=linux GOARCH=$1 go build -trimpath -buildvcs=false \
		-ldflags "-s -w -X main.release=$VERSION" -o "$2" ./cmd/crater-sidecar
}

# Completions come from a binary that runs here.
native=$(go env GOHOSTARCH)
build "$native" "$stage/native"
for shell in bash zsh fish; do
	"$stage/native" completion "$shell" >"$stage/completion.$shell"
done

for arch in ${ARCHES:-amd64 arm64}; do
	binary=$out/crater-sidecar_${VERSION}_linux_$arch
	if [ "$arch" = "$native" ]; then
		cp "$stage/native" "$binary"
	else
		build "$arch" "$binary"
	fi
	ARCH=$arch BINARY=$binary STAGE=$stage "$nfpm" package --config systemd/package/nfpm.yaml \
		--packager deb --target "$out/crater-sidecar_${VERSION}_$arch.deb"
done
