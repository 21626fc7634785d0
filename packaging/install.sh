#!/bin/sh
# Installs muster with its man pages and completions, after checking the download against the release's checksums.
#   PREFIX          where to install it (/usr/local)
#   MUSTER_RELEASE  the URL or the directory that holds the release's files, if not the release page
set -eu

fail() {
  printf 'install.sh: %s\n' "$*" >&2
  exit 1
}

platform() {
  case $(uname -s) in
    Linux) system=linux ;;
    Darwin) system=darwin ;;
    *) fail "muster runs on Linux and macOS" ;;
  esac
  case $(uname -m) in
    x86_64) echo "$system-amd64" ;;
    aarch64 | arm64) echo "$system-arm64" ;;
    *) fail "there is no muster for $(uname -m); build one with cargo" ;;
  esac
}

# Copies one of the release's files into $work.
fetch() {
  if [ -d "$release" ]; then
    cp "$release/$1" "$work/$1"
  elif command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --output "$work/$1" "$release/$1"
  else
    wget -q -O "$work/$1" "$release/$1"
  fi || fail "could not get $release/$1"
}

sha256() { if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi; }

# Nothing runs before the last line, so a script that is cut short does nothing.
main() {
  release=${MUSTER_RELEASE:-@RELEASE@}
  prefix=${PREFIX:-/usr/local}
  [ -n "$release" ] || fail "set MUSTER_RELEASE to the URL or the directory that holds the release"
  archive=muster-$(platform).tar.gz
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT

  fetch sha256sums.txt
  fetch "$archive"
  sum=$(sha256 <"$work/$archive")
  grep -qxF "${sum%% *}  $archive" "$work/sha256sums.txt" || fail "$archive does not match sha256sums.txt"
  mkdir "$work/files"
  tar -xzf "$work/$archive" -C "$work/files"

  umask 022
  { mkdir -p "$prefix/bin" "$prefix/share" && [ -w "$prefix/bin" ] && [ -w "$prefix/share" ]; } 2>/dev/null ||
    fail "cannot write to $prefix; run this as root, or set PREFIX=\$HOME/.local"
  rm -rf "$prefix/share/doc/muster"
  cp -R "$work/files/share/." "$prefix/share"
  # A rename, which also works while an older muster is running.
  cp "$work/files/bin/muster" "$prefix/bin/.muster.new"
  chmod 755 "$prefix/bin/.muster.new"
  mv -f "$prefix/bin/.muster.new" "$prefix/bin/muster"
  echo "Installed $prefix/bin/muster"
  "$prefix/bin/muster" version
}

main
