# Kills a trial's processes once stdin closes. Each line of stdin lists those known so far, and $1 is the entry that
# all of them have in their environment.
trap '' HUP INT TERM
while read -r line; do known=$line; done
kill -s KILL -- $known

# The rest began after the last line, and only Linux shows them. One that is starting a program has no environment
# for a moment, so a single look is not enough.
quiet=0 looks=0
while [ $quiet -lt 3 ] && [ $looks -lt 100 ]; do
    quiet=$((quiet + 1)) looks=$((looks + 1))
    for file in $(grep -lsF -e "$1" /proc/[0-9]*/environ); do
        pid=${file#/proc/}
        kill -s KILL "${pid%/environ}" && quiet=0
    done
    sleep 0.1
done
