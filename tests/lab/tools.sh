# shellcheck shell=bash
# Part of `lab`: checks the machine, and installs the programs.

DEBS=(containerd runc containernetworking-plugins docker-registry catatonit
  busybox-static dash procps mawk netcat-openbsd iptables ipset conntrack iproute2 util-linux openssl curl jq redis-tools)
CONDA_PACKAGES=(kubernetes-{server,node,client}"=${LAB_KUBERNETES:-1.34}" kubernetes-helm etcd coredns valkey-server seaweedfs
  just shellcheck prometheus actionlint cargo-deny)
PROGRAMS=(etcd etcdctl kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl
  helm coredns valkey-server valkey-cli valkey-benchmark weed just shellcheck prometheus actionlint cargo-deny promtool kube-router)
# Nobody packages it, so it is built. It enforces NetworkPolicies, as in k3s and k0s.
KUBE_ROUTER=github.com/cloudnativelabs/kube-router/v2/cmd/kube-router@v2.1.0

is_installed() { [[ -x $TOOLS/path/${PROGRAMS[-1]} ]]; }
conda_client() { type -P micromamba mamba conda | head -n 1; }

cannot_run() {
  say "cannot run on this machine: $*"
  die "to try the operator on any cluster that you have, see docs/install.md"
}

cmd_check() {
  local controller
  command -v dpkg-query >/dev/null || cannot_run "it needs Debian 12, for its containerd"
  ((EUID == 0)) || cannot_run "it needs root"
  unshare --net --mount --pid --cgroup --fork true 2>/dev/null ||
    cannot_run "it may not make namespaces; a container must be privileged"
  if is_unified; then
    [[ -w /sys/fs/cgroup/cgroup.procs ]] || cannot_run "/sys/fs/cgroup is read-only"
    for controller in $CONTROLLERS; do
      grep -qw "$controller" /sys/fs/cgroup/cgroup.controllers || cannot_run "cgroup v2 lacks the $controller controller"
    done
    # Only the true root may both hold processes and pass controllers down.
    [[ ! -e /sys/fs/cgroup/cgroup.type || -z $(</sys/fs/cgroup/cgroup.procs) ]] ||
      cannot_run "this container's root cgroup holds processes; start it with the host's cgroup namespace"
  else
    [[ -w /sys/fs/cgroup/freezer ]] || cannot_run "it needs cgroup v2, or v1 with a writable freezer"
  fi
  is_installed || [[ -n $(conda_client) ]] ||
    cannot_run "a conda client is needed to install Kubernetes; get micromamba from https://mamba.readthedocs.io"
}

build_kube_router() {
  local go
  go=$(type -P go) || {
    "$(conda_client)" create -y -q -p "$TOOLS/go" --override-channels -c conda-forge go-nocgo
    go=$TOOLS/go/bin/go
  }
  # Unoptimised, it builds in half the time.
  GOBIN=$TOOLS/bin CGO_ENABLED=0 "$go" install -gcflags='all=-N -l' -ldflags='-s -w' "$KUBE_ROUTER"
}

cmd_install() {
  local name missing=() apt=(apt-get -qq -o DPkg::Lock::Timeout=300)
  for name in "${DEBS[@]}"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
  done
  if ((${#missing[@]})) || ! is_installed; then "${apt[@]}" update; fi
  if ((${#missing[@]})); then
    DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
  fi
  is_installed && return
  say "installing Kubernetes and the other tools in $TOOLS"
  rm -rf "$TOOLS"
  "$(conda_client)" create -y -q -p "$TOOLS" --override-channels -c conda-forge "${CONDA_PACKAGES[@]}"
  # Only Debian has promtool. Its package is unpacked, since installing it would start a server.
  (cd "$TOOLS" && "${apt[@]}" -o APT::Sandbox::User=root download prometheus)
  dpkg-deb --fsys-tarfile "$TOOLS"/prometheus_*.deb | tar -x -C "$TOOLS/bin" --strip-components=3 ./usr/bin/promtool
  build_kube_router
  # Only these go on PATH, so that the environment's openssl does not hide the system's.
  mkdir "$TOOLS/path"
  for name in "${PROGRAMS[@]}"; do ln -s "../bin/$name" "$TOOLS/path/$name"; done
}
