# Keeps a new process from saving until the operator has given it a role, and tells the operator,
# in the held name, when the snapshot that it loads was begun and whether that lacks a file. Then it
# syncs each save to disk, and prunes: to $1 snapshots if that is not 0, and until the next one fits.
keep=$1
# header FILE BYTES: in hexadecimal.
header() { od -An -v -tx1 -N "$2" "$1" | tr -d ' \n'; }
# The 32 characters after "snapshot-id", which all files of one save share.
save_id() { header "$1" 128 | sed -n 's/.*0b736e617073686f742d6964\(.\{66\}\).*/\1/p'; }
# The server loads whichever shards' files it finds, and skips those of another save.
is_damaged() {
  case $1 in *-summary.dfs) ;; *) return 1 ;; esac
  # One byte after "shard-count". Servers before v1.32.0 do not write it, so there only a gap shows.
  # Stored scripts may push it far back, where sed's backtracking would take minutes.
  for length in 4096 4194304; do
    shards=$(header "$1" "$length" | grep -o '0b73686172642d636f756e74c[01]..' | head -n 1 | cut -c 27-)
    [ -z "$shards" ] || break
  done
  id=$(save_id "$1") found=0
  while part=${1%summary.dfs}$(printf %04d "$found").dfs && [ -e "$part" ] && [ "$(save_id "$part")" = "$id" ]; do
    found=$((found + 1))
  done
  [ "$found" -lt "$((0x${shards:-1}))" ]
}
# The server loads the file that was modified last among those that begin with the name.
loaded() {
  file=$(matching '^%s.*(-summary[.]dfs|[.]rdb)$|^%s$' -t | head -n 1)
  [ -n "$file" ] || return 0
  # The header has the time as four bytes after "ctime". A copy may have changed the file's own.
  bytes=$(header "$dir/$file" 512 | sed -n 's/.*056374696d65c2\(..\)\(..\)\(..\)\(..\).*/\4\3\2\1/p')
  if [ -n "$bytes" ]; then time=$((0x$bytes)); else time=$(stat -c %Y "$dir/$file"); fi
  if is_damaged "$dir/$file"; then echo "$time-damaged"; else echo "$time"; fi
}
# matching FORMAT ORDER: the folder's files that match, where %s stands for the configured name.
matching() {
  # shellcheck disable=SC2012
  ls "$2" "$dir" | NAME=$name awk -v format="$1" '
    BEGIN {
      name = ENVIRON["NAME"]; sub(/[.]rdb$/, "", name); two = "[0-9][0-9]"
      gsub(/[^A-Za-z0-9_{}-]/, "[&]", name)
      gsub(/[{]timestamp[}]/, "{Y}-{m}-{d}T" two ":" two ":" two, name)
      gsub(/[{]Y[}]/, two two, name); gsub(/[{][md][}]/, two, name)
      pattern = sprintf(format, name, name)
    }
    $0 ~ pattern'
}
finished() {
  matching '^%s(-summary[.]dfs|[.]rdb)$' "$1" | while read -r file; do
    case $file in
      *.rdb) echo "${file%.rdb}" ;;
      *) [ ! -e "$dir/${file%-summary.dfs}-0000.dfs" ] || echo "${file%-summary.dfs}" ;;
    esac
  done
}
free() { df -Pk "$dir" | awk 'END { print $4 }'; }
prune() {
  # What a save left behind when its process was killed.
  matching '^%s(-(summary|[0-9]+)[.]dfs|[.]rdb)[.]tmp$' -1 | while read -r file; do
    find "$dir/$file" -mmin +1 -exec rm {} +
  done
  all=$(finished -t) memory=$(echo "$info" | awk -F: '$1 == "used_memory" { print int($2 / 1024) }')
  latest=$(echo "$all" | head -n 1)
  # The data may have grown at any time since the last look.
  [ "$latest" = "$measured" ] || measured=$latest memory_then=${memory_before:-$memory}
  memory_before=$memory
  size=$(du -ck "$dir/$latest"[-.]*[sb] | awk 'END { print $1 }')
  next=$(((size + (memory > memory_then ? memory - memory_then : 0)) * 5 / 4))
  if echo "$info" | awk -F: '$1 == "last_success_save" { saved = $2 + 0 } $1 == "last_failed_save" { failed = $2 + 0 }
    /^last_error:.*No space/ { full = 1 } END { exit !(full && failed > saved) }'; then
    next=$((1 << 60))
  fi
  # Only what is on the disk may stand in for what is removed.
  [ "$latest" = "$synced" ] || sync -f "$dir" || return
  synced=$latest
  # A restore may have mixed up the files' times, so the last by name is spared as well.
  last=$(finished -r | head -n 1) count=$(echo "$all" | wc -l)
  echo "$all" | sed '1d' | sed -n '1!G;h;$p' | while read -r stem; do
    { [ "$keep" -gt 0 ] && [ "$count" -gt "$keep" ]; } || [ "$(free)" -lt "$next" ] || break
    [ "$stem" != "$last" ] || continue
    rm -f "$dir/$stem-summary.dfs" "$dir/$stem"-[0-9][0-9][0-9][0-9].dfs "$dir/$stem.rdb"
    count=$((count - 1))
  done
}
keep_snapshots() {
  while sleep 10; do
    # A held pod may share its folder with the master.
    [ "$(setting dbfilename)" = "$name" ] || continue
    info=$(ask "$(printf 'INFO persistence\r\nINFO memory')")
    case $info in *saving:0*) ;; *) continue ;; esac
    # The server leaves its files in the page cache.
    last_save=${info#*last_success_save:} last_save=${last_save%%[!0-9]*}
    [ "$last_save" = "$saved" ] || ! sync -f "$dir" || saved=$last_save
    case $name in *'{'*'}'*) prune ;; esac
  done
}
{
  until dir=$(setting dir) && [ -n "$dir" ]; do sleep 0.05; done
  # A busy server may not answer in time, which looks like an empty name.
  for _ in 1 2 3 4 5; do
    name=$(setting dbfilename)
    [ -z "$name" ] || break
  done
  measured='' memory_then=0 synced='' saved=''
  name=${name%.held-by-operator*}
  # If the operator opened the door meanwhile, it may not have seen the hold.
  if [ "$(setting maxclients)" = 0 ] && hold "-$(loaded)" && [ "$(setting maxclients)" != 0 ]; then
    set_file_name "$name"
  fi
  case $dir in *://*) exit ;; esac
  keep_running keep_snapshots
} </dev/null >/dev/null 2>&1 &
