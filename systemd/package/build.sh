#!/bin/sh
# Builds a static binary, its libraries' notices and a .deb for each architecture,
# and SHA256SUMS. One commit and one release of Go always give the same bytes.
#
#   VERSION=0.1.0 [COMMIT=hash] [SOURCE_DATE_EPOCH=seconds] [ARCHES="amd64 arm64"] [NFPM=path] build.sh FOLDER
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

# Every file in the package is dated by the commit.
if [ -z "${SOURCE_DATE_EPOCH:-}" ] && [ -e .git ]; then
	SOURCE_DATE_EPOCH=$(git log -1 --no-show-signature --format=%ct)
fi
export SOURCE_DATE_EPOCH="${SOURCE_DATE_EPOCH:-0}"
# The builder's own settings must not reach the binary. An empty GOFLAGS would
# give way to one set by `go env -w`.
export CGO_ENABLED=0 GOOS=linux GOAMD64=v1 GOARM64=v8.0 GOFLAGS=-mod=readonly GOWORK=off LC_ALL=C
unset GOEXPERIMENT GOFIPS140

# build ARCH FILE. The Makefile gives the reason for the tag.
build() {
	GOARCH=$1 go build -tags grpcnotrace -trimpath -buildvcs=false \
		-ldflags "-s -w -X main.release=$VERSION -X main.commit=${COMMIT:-}" -o "$2" ./cmd/crater-sidecar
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
	notices=$binary.notices.txt
	deb=$out/crater-sidecar_${VERSION}_$arch.deb
	GOARCH=$arch systemd/package/notices.sh ./cmd/crater-sidecar >"$notices"
	ARCH=$arch BINARY=$binary NOTICES=$notices STAGE=$stage "$nfpm" package --config systemd/package/nfpm.yaml \
		--packager deb --target "$deb"
	(cd "$out" && sha256sum "${deb##*/}" "${binary##*/}" "${notices##*/}") >>"$stage/SHA256SUMS"
done
sort -k 2 "$stage/SHA256SUMS" >"$out/SHA256SUMS"
