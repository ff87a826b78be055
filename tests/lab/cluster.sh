# shellcheck shell=bash
# Part of `lab`: credentials, the Kubernetes programs' settings, and the first objects.

PKI=$STATE/pki

kube() { in_control env -u https_proxy -u HTTPS_PROXY kubectl --request-timeout=20s "$@"; }

# certificate NAME SUBJECT [ALT_NAMES]: writes NAME.key, NAME.crt and the kubeconfig NAME.conf.
certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 \
    -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -keyout "$PKI/$1.key" -out "$PKI/$1.crt" -subj "$2" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    ${3:+-addext "subjectAltName=$3"} 2>>"$PKI/openssl.log"
  cat >"$PKI/$1.conf" <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: $1}}]
clusters: [{name: lab, cluster: {server: "https://$CONTROL_IP:6443", certificate-authority: $PKI/ca.crt}}]
users: [{name: $1, user: {client-certificate: $PKI/$1.crt, client-key: $PKI/$1.key}}]
END
  chmod 600 "$PKI/$1.conf"
}

make_credentials() {
  local n api=DNS:kubernetes,DNS:kubernetes.default,DNS:kubernetes.default.svc
  mkdir "$PKI"
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 -subj /CN=lab-ca \
    -addext keyUsage=keyCertSign -keyout "$PKI/ca.key" -out "$PKI/ca.crt" 2>>"$PKI/openssl.log"
  openssl genrsa -out "$PKI/tokens.key" 2048
  certificate apiserver /CN=kube-apiserver \
    "$api,DNS:kubernetes.default.svc.cluster.local,IP:$CONTROL_IP,IP:$API_CLUSTER_IP"
  certificate admin /O=system:masters/CN=admin
  certificate controller-manager /CN=system:kube-controller-manager
  certificate scheduler /CN=system:kube-scheduler
  certificate proxy /CN=system:kube-proxy
  for n in $(node_numbers); do
    certificate "node-$n" "/O=system:nodes/CN=system:node:node-$n" "DNS:node-$n,IP:$NET.1$n,IP:$NET6:1$n"
  done
  printf '%s\n' "nameserver $CONTROL_IP" "options ndots:5" \
    "search default.svc.cluster.local svc.cluster.local cluster.local" >"$STATE/resolv.conf"
}

# Extra flags are read once, by `up`, so that a restarted node gets the same ones.
save_flags() {
  echo "${LAB_APISERVER_FLAGS:-}" >"$STATE/flags.apiserver"
  echo "${LAB_CONTROLLER_FLAGS:-}" >"$STATE/flags.controller"
  echo "${LAB_KUBELET_FLAGS:-}" >"$STATE/flags.kubelet"
  echo "${LAB_PROXY_FLAGS:-}" >"$STATE/flags.proxy"
}

start_control_plane() {
  local extra
  daemon etcd --data-dir /var/lib/etcd --logger zap \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379

  # The audit log lets tests count the operator's writes, and the benchmark all its requests.
  cat >"$HERE/etc/audit.yaml" <<END
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    userGroups: ["system:serviceaccounts:dragonfly-system"]
    verbs: [create, update, patch, delete]
  - level: Metadata
    userGroups: ["system:serviceaccounts:fleet"]
END
  read -ra extra <"$STATE/flags.apiserver"
  [[ $(kube-apiserver --version) < "Kubernetes v1.34" ]] ||
    extra+=(--feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true)
  daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$CONTROL_IP" \
    --service-cluster-ip-range="$SERVICES$(if_ipv6 ",$SERVICES6")" --allow-privileged \
    --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
    --audit-policy-file="$HERE/etc/audit.yaml" --audit-log-path=/var/log/audit.log --audit-log-maxsize=10000 \
    --client-ca-file="$PKI/ca.crt" \
    --tls-cert-file="$PKI/apiserver.crt" --tls-private-key-file="$PKI/apiserver.key" \
    --kubelet-client-certificate="$PKI/admin.crt" --kubelet-client-key="$PKI/admin.key" \
    --kubelet-certificate-authority="$PKI/ca.crt" --kubelet-preferred-address-types=InternalIP \
    --service-account-issuer=https://kubernetes.default.svc.cluster.local \
    --service-account-key-file="$PKI/tokens.key" \
    --service-account-signing-key-file="$PKI/tokens.key" "${extra[@]}"

  cat >"$HERE/etc/registry.yml" <<END
version: 0.1
storage: {filesystem: {rootdirectory: /var/lib/registry}}
http: {addr: "${REGISTRY#http://}"}
END
  daemon docker-registry serve "$HERE/etc/registry.yml"

  start_api_clients &
}

# Started any earlier, these would be refused and then sit out their retry delays.
start_api_clients() {
  local extra
  await 90 "the API server" kubectl get --raw /readyz

  read -ra extra <"$STATE/flags.controller"
  daemon kube-controller-manager --kubeconfig="$PKI/controller-manager.conf" \
    --leader-elect=false --secure-port=0 --use-service-account-credentials \
    --root-ca-file="$PKI/ca.crt" --service-account-private-key-file="$PKI/tokens.key" \
    --flex-volume-plugin-dir=/var/lib/flex "${extra[@]}"
  daemon kube-scheduler --kubeconfig="$PKI/scheduler.conf" --leader-elect=false --secure-port=0

  # DNS runs here, not in a pod, so that no node fault takes it away. It forwards nothing.
  cat >"$HERE/etc/Corefile" <<END
cluster.local in-addr.arpa {
  errors
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $PKI/admin.conf lab
    pods insecure
  }
}
. {
  template ANY ANY {
    rcode NXDOMAIN
  }
}
END
  daemon coredns -conf "$HERE/etc/Corefile"

  # This one serves `lab exec`. kube-proxy wants a Node object, so it borrows node-1's.
  start_proxy node-1
  daemon keep_proxies_busy
}

# kube-proxy applies one change at once and holds the next for a second, so on a real cluster a
# new route is often late. Here some other Service keeps changing.
keep_proxies_busy() {
  curl -fsS -m 5 -o /dev/null --cacert "$PKI/ca.crt" --cert "$PKI/admin.crt" --key "$PKI/admin.key" \
    -X PATCH -H 'Content-Type: application/merge-patch+json' \
    -d "{\"spec\": {\"ports\": [{\"port\": $((RANDOM + 1))}]}}" \
    "https://$CONTROL_IP:6443/api/v1/namespaces/kube-system/services/busy"
}

# Only its firewall runs. Tests must reach every pod, so their packets come with the mark by which
# it tells that a policy admits one.
start_policy_controller() {
  local flags=()
  iptables -t mangle -A PREROUTING -s "$CONTROL_IP" -j MARK --set-xmark 0x10000/0x10000
  if [[ -e $STATE/ipv6 ]]; then
    ip6tables -t mangle -A PREROUTING -s "$NET6:10" -j MARK --set-xmark 0x10000/0x10000
    flags=(--enable-ipv6 --service-cluster-ip-range="$SERVICES6")
  fi
  # It rewrites every rule for each change of any pod, which would take a quarter of two cores. With
  # a pause after each time it takes changes together, and policies arrive late, as on a large cluster.
  mkdir -p "$HERE/etc/paced"
  printf '%s\n' '#!/bin/sh' "$(type -P iptables-restore) \"\$@\" && sleep 1.5" >"$HERE/etc/paced/iptables-restore"
  chmod +x "$HERE/etc/paced/iptables-restore"
  PATH=$HERE/etc/paced:$PATH daemon kube-router --kubeconfig="$PKI/admin.conf" --hostname-override="$1" \
    --run-router=false --run-service-proxy=false --enable-cni=false \
    --service-cluster-ip-range="$SERVICES" "${flags[@]}"
}

# The zeros stop kube-proxy from changing connection-tracking limits, some of them kernel-wide.
start_proxy() {
  local extra
  read -ra extra <"$STATE/flags.proxy"
  daemon kube-proxy --kubeconfig="$PKI/proxy.conf" --hostname-override="$1" \
    --cluster-cidr="$PODS.0.0/16$(if_ipv6 ",$PODS6::/16")" --oom-score-adj=0 --conntrack-max-per-core=0 \
    --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 "${extra[@]}"
}

start_node() {
  local n=$1 zones=(a b c) extra
  mkdir -p "$HERE/etc/cni"
  cat >"$HERE/etc/cni/lab.conflist" <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [
  {"type": "ptp",
   "ipam": {"type": "host-local", "routes": [{"dst": "0.0.0.0/0"}$(if_ipv6 ', {"dst": "::/0"}')],
            "ranges": [[{"subnet": "$PODS.$n.0/24"}]$(if_ipv6 ", [{\"subnet\": \"$PODS6:$n::/64\"}]")]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
END

  cat >"$HERE/etc/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # it would create /opt/containerd
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "lab/pause:1"
  restrict_oom_score_adj = true # never ask for a lower score: that needs CAP_SYS_RESOURCE
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "$HERE/etc/cni" }
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."*"]
  endpoint = ["$REGISTRY"]
END
  daemon containerd --config "$HERE/etc/containerd.toml"

  cat >"$HERE/etc/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $PKI/ca.crt}}
tlsCertFile: $PKI/node-$n.crt
tlsPrivateKeyFile: $PKI/node-$n.key
clusterDomain: cluster.local
clusterDNS: [$CONTROL_IP]
cgroupDriver: cgroupfs
protectKernelDefaults: true # fail rather than write a kernel parameter
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
failSwapOn: false
volumePluginDir: /var/lib/flex
# The disk is shared with the outer machine; how full it is must not evict pods or images.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
END
  await 30 containerd ctr version
  read -ra extra <"$STATE/flags.kubelet"
  daemon kubelet --config="$HERE/etc/kubelet.yaml" --kubeconfig="$PKI/node-$n.conf" \
    --node-ip="$(if_ipv6 "$NET6:1$n,")$NET.1$n" --node-labels="topology.kubernetes.io/zone=${zones[(n - 1) % 3]}" "${extra[@]}"
  start_proxy "node-$n"
  start_policy_controller "node-$n"
}

# kubelet answers, the Node is Ready and free of the taints of a lost node, and Services route.
node_usable() {
  kube get --raw "/api/v1/nodes/node-$1/proxy/healthz" || return 1
  kube get node "node-$1" -o json | jq -e '
    any(.status.conditions[]; .type == "Ready" and .status == "True") and
    all(.spec.taints[]?; .key | test("/(not-ready|unreachable)$") | not)' &&
    inside "node-$1" curl -fsS -m 1 --noproxy '*' --cacert "$PKI/ca.crt" "https://$API_CLUSTER_IP/readyz"
}

bootstrap_objects() {
  local class
  kube --namespace kube-system create service clusterip busy --tcp=1 >/dev/null
  # The last two have no volumes. They are for a restore to map.
  for class in standard:true former:false mapped:false; do
    kube create -f - >/dev/null <<END
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: ${class%:*}
  annotations: {storageclass.kubernetes.io/is-default-class: "${class#*:}"}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
END
  done
}

# Each volume is a folder on one node's disk. It serves one claim and is never reused.
cmd_volumes() {
  local count=${1:-12} n dir
  [[ $count =~ ^[1-9][0-9]{0,2}$ ]] || die "COUNT must be 1 to 999"
  need_up
  for n in $(node_numbers); do
    mkdir -p "$STATE/node-$n/lib/volumes"
    for _ in $(seq "$count"); do
      dir=$(mktemp -d "$STATE/node-$n/lib/volumes/XXXXXXXX")
      chmod 777 "$dir"
      dir=${dir##*/}
      cat <<END
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: node-$n-${dir,,}}
spec:
  storageClassName: standard
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/lib/volumes/$dir}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions:
    [{key: kubernetes.io/hostname, operator: In, values: [node-$n]}]}]}}
END
    done
  done | kube create -f - >/dev/null
}
