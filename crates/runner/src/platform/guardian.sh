# Kills a trial's processes once stdin closes, and removes its shared memory. $1 is the entry that all of them have in
# their environment. A line of stdin lists the processes known so far, or is the path of an object of shared memory.
trap '' HUP INT TERM
mark=$1
shift
while read -r line; do
    case $line in
        /*) set -- "$@" "$line" ;;
        *) known=$line ;;
    esac
done
kill -s KILL -- $known

# The rest began after the last line, and only Linux shows them. One that is starting a program has no environment
# for a moment, so a single look is not enough.
quiet=0 looks=0
while [ $quiet -lt 3 ] && [ $looks -lt 100 ]; do
    quiet=$((quiet + 1)) looks=$((looks + 1))
    for file in $(grep -lsF -e "$mark" /proc/[0-9]*/environ); do
        pid=${file#/proc/}
        kill -s KILL "${pid%/environ}" && quiet=0
    done
    rm -f -- "$@"
    set --
    sleep 0.1
done
