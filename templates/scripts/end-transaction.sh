# Ends a transaction with the script that was stored when it opened, whichever muster stored it.
. ./common.sh

if [ -e $transaction/settle ]; then
  first_line $transaction/id
  [ "${line#* }" != "$id" ] || sh $transaction/settle "$verdict"
fi
first_line $state/undone
[ "${line#* }" != "$id" ] || echo undone
