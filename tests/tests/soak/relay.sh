# Runs a stream sink between two `cat`s, so that killing either one cuts its link.
# A background job would otherwise read /dev/null, and this shell must hold no end of the stream.
exec 3<&0
cat <&3 3<&- | "$@" 3<&- | cat 3<&- &
exec <&- >&- 3<&-
wait
