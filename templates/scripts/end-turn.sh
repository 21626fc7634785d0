# Ends a turn with the script that was stored when it opened, whichever muster stored it.
. ./common.sh

if [ -e $turn/settle ]; then
  first_line $turn/id
  [ "${line#* }" != "$id" ] || sh $turn/settle "$verdict"
fi
first_line $state/undone
[ "${line#* }" != "$id" ] || echo undone
