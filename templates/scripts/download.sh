# download URL EXPORTS: writes what is at URL to standard output. Status 44 means the server has no such file.
# The URL may hold a password, so it is kept off command lines where the program allows.
download() (
  eval "$2"
  if command -v curl >/dev/null; then
    escaped=$(printf '%s\n' "$1" | sed 's/[\\"]/\\&/g')
    printf 'url = "%s"\n' "$escaped" |
      curl --config - --globoff --fail --silent --show-error --location --connect-timeout 20 --speed-limit 1 --speed-time 60 && exit
    [ $? != 22 ] || exit 44
  elif wget --version >/dev/null 2>&1; then
    printf '%s\n' "$1" | wget --no-verbose --timeout 60 --tries 1 --input-file - --output-document - && exit
    [ $? != 8 ] || exit 44
  elif command -v wget >/dev/null; then
    wget -q -T 60 -O - "$1" && exit
    exit 44
  else
    echo "this host has neither curl nor wget; install one, or send the file from the operator's machine" >&2
  fi
  exit 1
)
