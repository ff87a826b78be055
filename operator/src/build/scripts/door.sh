fence() {
  ask 'CONFIG SET maxclients 0'
  # Cluster-aware clients can be on the admin port too.
  ask "$(ask 'CLIENT LIST' | awk '
    !/^id=/ { next }
    $3 !~ /:9999$/ { if (!seen[$3]++) printf "CLIENT KILL LADDR %s\r\n", substr($3, 7); next }
    !/ name=repl_|:guard=/ && $2 !~ /=(.?(::ffff:)?127[.]0[.]0[.]1|.?::1).?:/ { printf "CLIENT KILL ID %s\r\n", substr($1, 4) }')"
}
