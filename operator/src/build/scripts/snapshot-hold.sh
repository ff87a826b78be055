# A loading server ignores QUIT, so the wait is short.
setting() { ask "CONFIG GET $1" 1 | awk 'NR == 5 { sub(/\r$/, ""); print }'; }
# The server's inline commands have no quoting.
word() { printf '$%s\r\n%s\r\n' "$(printf %s "$1" | wc -c)" "$1"; }
set_file_name() { ask "$(printf '*4\r\n' && word CONFIG && word SET && word dbfilename && word "$1" && printf PING)" 1; }
# The server refuses to save under a name with this extension, which the operator takes off again.
hold() {
  held=$(setting dbfilename)
  case $held in
    '' | *.held-by-operator*) return 1 ;;
  esac
  set_file_name "$held.held-by-operator$1"
}
