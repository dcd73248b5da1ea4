#!/bin/bash
# Run a script in QEMU, with two V4L2 cameras from the kernel's `vivid` test driver.
#
#     virtual_cameras.sh DIRECTORY
#
# The guest runs DIRECTORY/job.sh in DIRECTORY, which is writable. The rest of the host is
# read-only, and there is no network. Each camera also has a metadata node, as a USB camera does.
set -euo pipefail
job_directory=$(realpath "$1")
cache_directory=${XDG_CACHE_HOME:-$HOME/.cache}/wildfire-edge-test-guest-1

if [[ ! -f $cache_directory/initrd ]]; then
  mkdir -p "$cache_directory"
  build_directory=$(mktemp -d)
  (
    cd "$build_directory"
    apt-get download -qq "$(apt-cache depends linux-image-amd64 | grep -om1 'linux-image-[0-9].*')"
    dpkg -x linux-image-*.deb .
    release=$(basename lib/modules/*)
    depmod -b . "$release"
    mkdir -p initrd/{bin,host}
    cp /bin/busybox initrd/bin
    modprobe -a -d . -S "$release" --show-depends virtio_pci 9pnet_virtio 9p vivid |
      awk '$1 == "insmod" && !listed[$2]++ { print $2 }' | while read -r module; do
        cp "$module" initrd
        basename "$module" >>initrd/modules
      done
    cat >initrd/init <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in $(grep -v vivid /modules); do insmod "/$module"; done
insmod /vivid.ko n_devs=2 node_types=0x20001,0x20001 num_inputs=1,1 input_types=0,0
mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose host /host
mount -t 9p -o trans=virtio,msize=512000 job /host/mnt
mount -t devtmpfs none /host/dev
mount -t proc none /host/proc
mount -t sysfs none /host/sys
chroot /host /bin/bash -c 'cd /mnt && HOME=/mnt TMPDIR=/mnt bash -e job.sh >job.log 2>&1; echo $? >status'
poweroff -f
INIT
    chmod +x initrd/init
    cp boot/vmlinuz-* "$cache_directory/vmlinuz"
    (cd initrd && find . | cpio --quiet -o -H newc) >initrd.cpio
    mv initrd.cpio "$cache_directory/initrd"
  )
  rm -rf "$build_directory"
fi

qemu-system-x86_64 -cpu max -smp 2 -m 3072 -nic none -nographic -no-reboot \
  -kernel "$cache_directory/vmlinuz" -initrd "$cache_directory/initrd" -append 'console=ttyS0 quiet panic=-1' \
  -virtfs local,mount_tag=host,path=/,readonly=on,security_model=none,multidevs=remap \
  -virtfs "local,mount_tag=job,path=$job_directory,security_model=none" </dev/null
exit "$(cat "$job_directory/status")"
