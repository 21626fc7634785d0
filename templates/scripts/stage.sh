# Writes one large file beside its destination, and verifies it. No live file changes.
# Arguments: kind (input or url), path, staged path, mode, owner, directory mode, digest, tag, URL, exports.
. ./common.sh
. ./download.sh
. ./staging.sh

exclusive
exec 5>&1

# Writes to descriptor 6. Unlike curl, cat names the cause of a failed write.
store() {
  if [ "$kind" = input ]; then
    # Tells muster where stage-part.sh can reach the open file. The input ends after the last part.
    first_line /proc/self/stat
    printf '/proc/%s/fd/6\n' "${line%% *}" >&5
    cat >&6
  else
    case $({ { download "$@" || echo $? >&7; } | cat >&6 || echo failed; } 7>&1) in
      '') ;;
      75) return 75 ;;
      *) return 1 ;;
    esac
  fi
}

# OpenSSL uses the processor's SHA instructions, and is several times faster for it.
digest() { if command -v openssl >/dev/null; then openssl dgst -sha256 -r; else sha256sum; fi; }

kind=$1 path=$2 staged=$3 mode=$4 owner=$5 directory_mode=$6 expected=$7 tag=$8
make_directory
make_room
sum=$(set -C && exec 6>"$staged" && store "$9" "${10}" && digest </proc/self/fd/6) || {
  status=$?
  discard "could not be written in full"
  exit $status
}
sum=${sum%% *}
check_sum
[ -z "$owner" ] || chown -h "$owner" "$staged"
chmod "$mode" "$staged"
[ "$tag" != k0s ] || tag=$("$staged" version) || fail "the new k0s does not run on this host"
identity=$(stat -c '%i %s %y' "$staged")
record_digest
