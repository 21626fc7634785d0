# Runs a hook as the user who logged in, in that user's own shell.
exec "${SHELL:-/bin/sh}" -c "$1"
