# Writes files beside their destinations, and verifies them. No live file changes.
# Ten arguments a file: kind, path, staged path, mode, owner, directory mode, digest, tag, content, exports.
. ./common.sh
. ./download.sh

exclusive

make_directory() {
  [ ! -d "$1" ] || return 0
  (umask 022 && mkdir -p "$1")
  chmod "$directory_mode" "$1"
  [ -z "$owner" ] || chown "$owner" "$1"
}

content() { if [ "$kind" = url ]; then download "$1" "$2"; else printf %s "$1"; fi; }

# Writes to descriptor 6. Unlike curl and printf, cat names the cause of a failed write.
store() {
  if [ "$kind" = input ]; then
    cat >&6
  else
    case $({ { content "$@" || echo $? >&7; } | cat >&6 || echo failed; } 7>&1) in
      '') ;;
      75) return 75 ;;
      *) return 1 ;;
    esac
  fi
}

# OpenSSL uses the processor's SHA instructions, and is several times faster for it.
digest() {
  if [ "$kind" != text ] && command -v openssl >/dev/null; then openssl dgst -sha256 -r; else sha256sum; fi
}

while [ $# -gt 0 ]; do
  kind=$1 path=$2 staged=$3 mode=$4 owner=$5 directory_mode=$6 expected=$7 tag=$8
  [ ! -d "$path" ] || fail "$path is a directory"
  make_directory "${path%/*}/"
  if [ "$kind" = staged ]; then
    [ -e "$staged" ] || fail "the staged copy of $path is gone"
    shift 10
    continue
  fi
  leftover "$staged"
  rm -f "$staged"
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
