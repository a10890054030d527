# Read by build.sh, from the top of the repository.
name: crater-sidecar
version: ${VERSION}
version_schema: none
arch: ${ARCH}
platform: linux
section: admin
priority: optional
maintainer: crater-sidecar maintainers <root@localhost>
description: |
  keeps full disks from failing crater's jobs
  Runs beside a crater agent, checks failures in its log against readings of
  the host, frees space that no running job needs, and alerts.
depends:
  - init-system-helpers (>= 1.52)
recommends:
  - ca-certificates
umask: 0o022

contents:
  - src: ${BINARY}
    dst: /usr/bin/crater-sidecar
    expand: true
    file_info: {mode: 0755}
  - src: systemd/crater-sidecar.service
    dst: /usr/lib/systemd/system/crater-sidecar.service
    file_info: {mode: 0644}
  - src: systemd/crater-sidecar-push.service
    dst: /usr/lib/systemd/system/crater-sidecar-push.service
    file_info: {mode: 0644}
  - src: systemd/package/sync.sh
    dst: /usr/share/crater-sidecar/sync.sh
    file_info: {mode: 0755}
  # Minimal images drop most of /usr/share/doc.
  - src: ${NOTICES}
    dst: /usr/share/crater-sidecar/notices.txt
    expand: true
    file_info: {mode: 0644}
  # It may hold webhook addresses and keys.
  - src: systemd/package/config.toml
    dst: /etc/crater-sidecar/config.toml
    type: config|noreplace
    file_info: {mode: 0640}
  - src: ${STAGE}/completion.bash
    dst: /usr/share/bash-completion/completions/crater-sidecar
    expand: true
  - src: ${STAGE}/completion.zsh
    dst: /usr/share/zsh/vendor-completions/_crater-sidecar
    expand: true
  - src: ${STAGE}/completion.fish
    dst: /usr/share/fish/vendor_completions.d/crater-sidecar.fish
    expand: true
  - src: monitoring/rules.yml
    dst: /usr/share/crater-sidecar/rules.yml
    file_info: {mode: 0644}
  - src: monitoring/dashboard.json
    dst: /usr/share/crater-sidecar/dashboard.json
    file_info: {mode: 0644}
  - src: CHANGELOG.md
    dst: /usr/share/doc/crater-sidecar/CHANGELOG.md
    file_info: {mode: 0644}
  - src: docs/*.md
    dst: /usr/share/doc/crater-sidecar/docs/
    file_info: {mode: 0644}

scripts:
  postinstall: systemd/package/postinst
  preremove: systemd/package/prerm
  postremove: systemd/package/postrm
