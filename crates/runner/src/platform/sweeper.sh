# Removes the scratch folder $1 once stdin closes, after giving the guardian the time to end the trial that uses it.
trap '' HUP INT TERM
read -r _
sleep 0.3
chmod -R u+rwX "$1"
rm -rf -- "$1"
