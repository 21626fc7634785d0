# Makes those of the accounts in $users, one a line, that the host lacks.
for user in $users; do
  ! id "$user" >/dev/null 2>&1 || continue
  shell=$(command -v nologin || echo /bin/false)
  if command -v useradd >/dev/null; then
    useradd --system --no-create-home --home-dir "$data_dir" --shell "$shell" -- "$user"
  else
    adduser -S -H -D -g '' -h "$data_dir" -s "$shell" -- "$user"
  fi
done
