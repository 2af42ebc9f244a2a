# Stops a trial while batchfit, this shell's parent, is stopped, as by Ctrl-Z: nothing keeps the budget meanwhile.
# $1 is the entry that the trial's processes have in their environment, and $2 is their process group.
# $3 is batchfit, which is not $PPID if it has died before this shell started.
trap '' HUP INT
trap 'kill $!; wait; exit' TERM
mark=$1 group=$2 parent=$3 stopped=

signal_trial() {
    kill -s "$1" -- "-$group"
    for file in $(grep -lsF -e "$mark" /proc/[0-9]*/environ); do
        pid=${file#/proc/}
        kill -s "$1" "${pid%/environ}"
    done
}

while :; do
    sleep 0.1 &
    wait
    if [ -e /proc/self/stat ]; then
        read -r state <"/proc/$parent/stat" || exit
        state=${state##*) }
    else
        state=$(ps -o state= -p "$parent") || exit
    fi
    case $state in
        Z*) exit ;;
        T*) [ -n "$stopped" ] || signal_trial STOP; stopped=yes ;;
        *) [ -z "$stopped" ] || signal_trial CONT; stopped= ;;
    esac
done
