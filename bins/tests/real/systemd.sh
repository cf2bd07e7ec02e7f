# Boots systemd, with a user's manager, as process 1 of namespaces of its own, where the root is
# read-only but for the folder $1. It prints that process's id, and ends it all when its stdin is
# closed. Run it with `unshare --cgroup --mount`.
set -eu
scratch=$1

if [ "${2:-}" = inside ]; then
  mount --bind "$scratch" "$scratch"
  for folder in /run /tmp /etc/systemd/system; do mount -t tmpfs tmpfs $folder; done
  mkdir -p /run/dev/shm /run/user/0 /run/config/systemd/user
  for device in null zero random urandom; do
    touch /run/dev/$device
    mount --bind /dev/$device /run/dev/$device
  done
  mount --rbind /run/dev /dev
  mount -t sysfs -o ro sysfs /sys
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mount --bind -o ro /proc/sys /proc/sys
  mount -o remount,bind,ro /
  ip link set lo up

  # None of the host's units, only the targets that every service waits for.
  for units in /etc/systemd/system /run/config/systemd/user; do
    for target in sysinit basic shutdown multi-user default; do
      printf '[Unit]\nDefaultDependencies=no\n' > $units/$target.target
    done
    mkdir $units/service.d
    printf '[Service]\nStandardOutput=append:%s\n' "$scratch/log" > $units/service.d/log.conf
  done
  cat > /etc/systemd/system/user.service <<END
[Service]
Type=notify
Delegate=yes
Environment=HOME=$HOME XDG_RUNTIME_DIR=/run/user/0 XDG_CONFIG_HOME=/run/config
Environment=SYSTEMD_UNIT_PATH=/run/config/systemd/user
Environment=SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none
ExecStart=/lib/systemd/systemd --user
END
  exec env -i container=other SYSTEMD_UNIT_PATH=/etc/systemd/system SYSTEMD_GENERATOR_PATH=/none \
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none /lib/systemd/systemd --system --unit=user.service
fi

# Not in the scratch folder, which the test removes.
mount -t tmpfs tmpfs /run
mkdir /run/cgroup
mount -t cgroup2 cgroup2 /run/cgroup
cgroup=/run/cgroup/$(basename "$scratch")
mkdir "$cgroup"
(
  echo 0 > "$cgroup/cgroup.procs"
  exec unshare --net --mount --pid --uts --ipc --cgroup --fork --mount-proc --kill-child \
    sh "$0" "$scratch" inside >> "$scratch/log" 2>&1
) &
launcher=$!
trap 'kill -KILL $launcher || true
  while grep -q "populated 1" "$cgroup/cgroup.events"; do sleep 0.05; done
  find "$cgroup" -depth -type d -exec rmdir {} +' EXIT

until init=$(tr -d ' ' < /proc/$launcher/task/$launcher/children) &&
  [ -S "/proc/$init/root/run/user/0/systemd/private" ]; do
  [ -n "$(cat /proc/$launcher/cmdline | tr -d '\0')" ]
  sleep 0.05
done
echo "$init"
read -r _ || true
