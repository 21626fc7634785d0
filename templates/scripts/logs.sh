# Prints the host's time and name, and then k0s's journal, the newest line first. Writes nothing.
. ./common.sh

trap - PIPE
first_line /proc/sys/kernel/hostname
echo "$(date +%s) $line"
read_journal() {
  journalctl --unit k0scontroller --unit k0sworker ${since:+"--since=$since"} --reverse --output short-unix --all --no-pager --quiet
}
# The pipes below would hide its failure.
journalctl --unit k0sworker --lines 1 --output short-unix --no-pager --quiet >/dev/null
read_journal | { if [ -n "$components" ]; then grep -aiwF -e "$components" || :; else cat; fi; } | head -n "$lines"
