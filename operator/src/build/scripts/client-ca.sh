# Shows the operator which client CA kubelet has delivered, as the name of a connection.
show_client_ca() {
  while sleep 1; do
    while digest=$(sha256sum </etc/dragonfly/tls/ca.crt); do
      printf 'CLIENT SETNAME delivered-ca=%s\r\n' "${digest%% *}" || break
      sleep 3
    done | talk 86400 localhost
  done
}
keep_running show_client_ca
