# download URL EXPORTS: writes what is at URL to standard output. Status 44 means that the server answered 404,
# and 75 that another try may do better.
# The URL may hold a password, so it is kept off command lines where the program allows.
request() {
  if command -v curl >/dev/null; then
    escaped=$(printf '%s\n' "$1" | sed 's/[\\"]/\\&/g')
    printf 'url = "%s"\n' "$escaped" |
      curl --config - --globoff --fail --silent --show-error --location --connect-timeout 20 --speed-limit 1 --speed-time 60
    return
  fi
  # wget knows only these spellings.
  export http_proxy="${http_proxy:-${HTTP_PROXY:-}}" https_proxy="${https_proxy:-${HTTPS_PROXY:-}}"
  export no_proxy="${no_proxy:-${NO_PROXY:-}}"
  if wget --version >/dev/null 2>&1; then
    printf '%s\n' "$1" | wget --no-verbose --timeout 60 --tries 1 --input-file - --output-document -
  elif command -v wget >/dev/null; then
    wget -q -T 60 -O - "$1"
  else
    fail "this host has neither curl nor wget; install one, or send the file from the operator's machine"
  fi
}

download() (
  eval "$2"
  export LC_ALL=C
  { complaint=$(request "$1" 2>&1 >&5) && exit; } 5>&1
  printf '%s\n' "$complaint" >&2
  # No exit status tells 404 from 403 or 503. These are the words of curl, wget and busybox.
  case $complaint in
    *"returned error: 404"* | *"ERROR 404"* | *"returned error: HTTP/1."?" 404"*) exit 44 ;;
    *"returned error: 40"[0-7]* | *"ERROR 40"[0-7]* | *"returned error: HTTP/1."?" 40"[0-7]* | *"neither curl"*) exit 1 ;;
  esac
  exit 75
)
