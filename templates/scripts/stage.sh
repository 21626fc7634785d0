# Writes files beside their destinations, and verifies them. No live file changes.
# Ten arguments a file: kind, path, staged path, mode, owner, directory mode, digest, tag, content, exports.
. ./common.sh
. ./download.sh

exclusive
exec 5>&1

make_directory() {
  [ ! -d "$1" ] || return 0
  (umask 022 && mkdir -p "$1")
  chmod "$directory_mode" "$1"
  [ -z "$owner" ] || chown "$owner" "$1"
}

content() {
  case $kind in
    url) download "$1" "$2" ;;
    base64) printf %s "$1" | base64 -d ;;
    *) printf %s "$1" ;;
  esac
}

# Writes to descriptor 6. Unlike curl and printf, cat names the cause of a failed write.
store() {
  if [ "$kind" = input ]; then
    # Tells muster where stage-part.sh can reach the open file. The input ends after the last part.
    first_line /proc/self/stat
    printf '/proc/%s/fd/6\n' "${line%% *}" >&5
    cat >&6
  else
    case $({ { content "$@" || echo $? >&7; } | cat >&6 || echo failed; } 7>&1) in
      '') ;;
      75) return 75 ;;
      *) return 1 ;;
    esac
  fi
}

# OpenSSL uses the processor's SHA instructions, and is several times faster for it, once it has started.
digest() {
  case $kind in
    text | base64) sha256sum ;;
    *) if command -v openssl >/dev/null; then openssl dgst -sha256 -r; else sha256sum; fi ;;
  esac
}

while [ $# -gt 0 ]; do
  kind=$1 path=$2 staged=$3 mode=$4 owner=$5 directory_mode=$6 expected=$7 tag=$8
  [ ! -d "$path" ] || fail "$path is a directory"
  make_directory "${path%/*}/"
  if [ "$kind" = staged ]; then
    [ -e "$staged" ] || fail "the staged copy of $path is gone"
    # A reset in between has given k0s's users other IDs.
    [ -z "$owner" ] || chown -h "$owner" "$staged"
    shift 10
    continue
  fi
  leftover "$staged"
  ! exists "$staged" || rm -f "$staged"
  # The directory may be another user's, so no link is followed, and the name is looked up once.
  sum=$(set -C && exec 6>"$staged" && store "$9" "${10}" && digest </proc/self/fd/6) || {
    status=$?
    rm -f "$staged"
    echo "$path could not be written in full" >&2
    exit $status
  }
  sum=${sum%% *}
  if [ -n "$expected" ] && [ "$sum" != "$expected" ]; then
    rm -f "$staged"
    fail "$path would have the SHA-256 $sum, and should have $expected"
  fi
  [ -z "$owner" ] || chown -h "$owner" "$staged"
  chmod "$mode" "$staged"
  if [ "$kind" != text ]; then
    [ "$tag" != k0s ] || tag=$("$staged" version) || fail "the new k0s does not run on this host"
    identity=$(stat -c '%i %s %y' "$staged")
    [ -d $state/digests ] || mkdir $state/digests
    printf '%s|%s|%s\n' "$identity" "$sum" "$tag" >"$state/digests/${identity%% *}"
  fi
  shift 10
done
