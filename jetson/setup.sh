#!/usr/bin/env bash
# Sets up a Jetson with JetPack 6.2 or 7. Rerun it to upgrade; settings and recordings are kept.
set -euo pipefail
umask 022
script_directory=$(dirname "$(realpath "$0")")
prefix=/opt/wildfire-edge
python=/usr/bin/python3 # JetPack's TensorRT bindings are built for the system interpreter.
export DEBIAN_FRONTEND=noninteractive PYTHONNOUSERSITE=1

usage="Usage: sudo jetson/setup.sh     full installation, on the Jetson
       setup.sh --programs-only   only the wf-* commands, for a container image
       setup.sh --stage DIR       only the service account and files, in the root file system at DIR"

fail() {
  echo "Error: $*" >&2
  exit 1
}

check_board() {
  local release
  release=$(sed -nE '1s/^# R([0-9]+).*REVISION: ([0-9]+).*/\1 \2/p' "$1/etc/nv_tegra_release" 2>/dev/null) || true
  [[ $release ]] || fail "Expected a Jetson; $1/etc/nv_tegra_release contains no release number. For a PC, see docs/engines.md."
  ((${release% *} * 100 + ${release#* } >= 3604)) ||
    fail "Expected Jetson Linux 36.4 or later; found ${release/ /.}. Flash JetPack 6.2 or 7."
}

# The CUDA kernels are compiled at run time, and the gpu extra has no NVRTC wheel on aarch64.
install_nvrtc() {
  local root=$1 package
  if [[ $(ldconfig -p) == *libnvrtc.so* ]] || compgen -G "$root/usr/local/cuda/lib64/libnvrtc.so*" >/dev/null; then
    return
  fi
  case $(head -n 1 "$root/etc/nv_tegra_release" 2>/dev/null) in
    "# R36 "*) package=cuda-nvrtc-12-6 ;;
    "# R38 "*) package=cuda-nvrtc-13-0 ;;
    *) package=nvidia-jetpack ;;
  esac
  apt-get install -y --no-install-recommends "$package" ||
    fail "NVRTC (libnvrtc.so) is missing. Install the apt package $package, then rerun this script."
}

install_programs() {
  apt-get update
  install_nvrtc ""
  apt-get install -y --no-install-recommends python3-venv \
    gstreamer1.0-tools gstreamer1.0-plugins-base gstreamer1.0-plugins-good
  "$python" -m venv --system-site-packages "$prefix"
  "$prefix/bin/pip" install --upgrade pip
  "$prefix/bin/pip" install --prefer-binary "$script_directory/..[export,flight,gpu]"

  # All users share one engine store. It is writable only by root, so the service cannot modify it.
  install -d "$prefix/store"
  for program in "$prefix"/bin/wf-*; do
    install -m 755 /dev/stdin "/usr/local/bin/${program##*/}" <<WRAPPER
#!/bin/sh
export WF_STORE="\${WF_STORE:-$prefix/store}" PYTHONNOUSERSITE=1
exec $program "\$@"
WRAPPER
  done
}

install_service() {
  local root=$1 settings=$1/etc/wildfire-edge/service.env
  install -D -m 644 "$script_directory/sysusers.conf" "$root/etc/sysusers.d/wildfire-edge.conf"
  systemd-sysusers --root "${root:-/}" wildfire-edge.conf
  install -D -m 644 -t "$root/etc/systemd/system" "$script_directory/wildfire-edge.service"
  install -D -m 644 -t "$root/etc/udev/rules.d" "$script_directory/70-wildfire-edge.rules"
  # Mode 600, because the user may add a camera password.
  [[ -e $settings ]] || install -D -m 600 "$script_directory/service.env" "$settings"
}

set_up_board() {
  check_board ""
  # Keep an existing TensorRT: the carrier board's vendor may have pinned the JetPack packages.
  if ! "$python" -c "import tensorrt" 2>/dev/null; then
    apt-get update
    apt-get install -y nvidia-jetpack python3-libnvinfer
  fi
  install_programs
  install_service ""
  systemctl daemon-reload
  udevadm control --reload
  udevadm trigger --settle --subsystem-match=video4linux --subsystem-match=tty

  local status=0
  /usr/local/bin/wf-export --engine fp16 || status=$?
  systemctl try-restart wildfire-edge.service || status=$?
  echo "Checking the board as the service account:"
  (cd / && runuser -u wildfire-edge -- /usr/local/bin/wf-doctor) || status=$?
  ((status == 0)) || fail "Installed, but a check failed. Fix the problems listed above, then run wf-doctor."
  echo "Next, edit /etc/wildfire-edge/service.env and run: sudo systemctl enable --now wildfire-edge"
}

case "$#:${1-}" in
  0: | 1:--programs-only)
    ((EUID == 0)) || fail "A system-wide installation requires root. Run this script with sudo."
    if (($#)); then install_programs; else set_up_board; fi
    ;;
  2:--stage)
    [[ -d $2 ]] || fail "Expected --stage to be a directory; found '$2'."
    check_board "$2"
    install_service "$(realpath "$2")"
    ;;
  1:--help | 1:-h) echo "$usage" ;;
  *) fail "Unexpected arguments '$*'."$'\n'"$usage" ;;
esac
