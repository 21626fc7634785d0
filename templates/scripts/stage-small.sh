# Writes small files beside their destinations, and verifies them. No live file changes. There may be
# thousands, so the shell writes each itself, and every other program runs once for all of them.
# The arguments for each file are stage.sh's. The kind is text, bytes (as a format of printf's), or staged.
. ./common.sh
. ./staging.sh

exclusive
set -f
IFS=$nl

each_file() {
  step=$1
  shift
  while [ $# -gt 0 ]; do
    kind=$1 path=$2 staged=$3 mode=$4 owner=$5 directory_mode=$6 expected=$7 tag=$8
    "$step" "$9"
    shift 10
  done
}

write() {
  make_directory
  if [ "$kind" = staged ]; then
    [ -e "$staged" ] || fail "the staged copy of $path is gone"
    # A reset in between has given k0s's users other IDs.
    [ -z "$owner" ] || chown -h "$owner" "$staged"
    return
  fi
  make_room
  set -C
  # shellcheck disable=SC2059 # the content is the format
  if [ "$kind" = text ]; then printf %s "$1" >"$staged"; else printf "$1" >"$staged"; fi || {
    discard "could not be written in full"
    exit 1
  }
  set +C
  written=$written$staged$nl
}

# Gives the files in $alike their owner and their mode.
# shellcheck disable=SC2086 # one path a line
set_access() {
  [ -n "$alike" ] || return 0
  [ -z "${access#* }" ] || chown -h "${access#* }" $alike
  chmod "${access%% *}" $alike
  alike=
}

# Reads the file's line of sha256sum from descriptor 3, and that of stat from descriptor 4.
finish() {
  [ "$kind" != staged ] || return 0
  read -r sum <&3 && read -r identity <&4
  # sha256sum marks a name that it has escaped.
  sum=${sum#\\}
  sum=${sum%% *}
  check_sum
  [ "$access" = "$mode $owner" ] || set_access
  access="$mode $owner" alike=$alike$staged$nl
  if [ "$tag" = k0s ]; then
    set_access
    tag=$("$staged" version) || fail "the new k0s does not run on this host"
  fi
  [ "$kind" = text ] || record_digest
}

written='' alike='' access=''
each_file write "$@"
[ -n "$written" ] || exit 0
# shellcheck disable=SC2086 # one path a line
sums=$(sha256sum $written)
# shellcheck disable=SC2086
identities=$(stat -c '%i %s %y' $written)
each_file finish "$@" 3<<SUMS 4<<IDENTITIES
$sums
SUMS
$identities
IDENTITIES
set_access
