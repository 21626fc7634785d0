# Prints a small file from a URL, or nothing if the server has none.
. ./common.sh
. ./download.sh

download "$url" "$exports" || [ $? = 44 ]
