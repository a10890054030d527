#!/bin/sh
# Builds the guest's kernel, initrd and root.img in FOLDER, from the Debian
# mirror that this machine's apt uses. Needs root.
#
#   build.sh FOLDER
set -eu

# The oldest suite that has Debian's newest Docker. conda-forge has only the client.
suite=forky
packages=linux-image-cloud-amd64,initramfs-tools,systemd-sysv,mount,udev,dbus,init-system-helpers
packages=$packages,docker.io,docker-cli,containerd,runc,busybox-static,e2fsprogs

out=$1
root=$out/root
files=$(CDPATH='' cd "$(dirname "$0")/files" && pwd)
# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
if [ -z "$mirror" ]; then
	echo "apt knows no Debian mirror: add one, and run apt-get update" >&2
	exit 1
fi

# mmdebstrap ignores this machine's apt settings, which say how to reach the mirror
# and whether it is a dated snapshot.
settings=$(apt-config dump | grep -E '^Acquire::(Check-Valid-Until|Check-Date|https?::Proxy) ' || true)

umask 022
mmdebstrap --mode=root --variant=apt --architectures=amd64 --include="$packages" ${settings:+--aptopt="$settings"} \
	--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--setup-hook="cp -r '$files/.' \"\$1\"" \
	"$suite" "$root" "deb $mirror $suite main"

echo crater-vm >"$root/etc/hostname"
: >"$root/etc/resolv.conf"
mkdir "$root/var/lib/crater-agent-workspace"
chroot "$root" systemctl enable test-shell.service
# The tests step the clock, which would start the timers. A crater host's /tmp is on disk.
# The rest only slows a boot.
chroot "$root" systemctl mask timers.target tmp.mount getty.target e2scrub_reap.service ldconfig.service

mv "$root"/boot/vmlinuz-* "$out/kernel"
mv "$root"/boot/initrd.img-* "$out/initrd"
# Small, so that images and a log can fill it with real bytes.
mkfs.ext4 -q -d "$root" "$out/root.img" 2G
rm -rf --one-file-system "$root"
