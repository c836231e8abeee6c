/* Adds up a score sheet. It has three deliberate faults, of the kinds that real parsers have.
 *
 *   name=12    a score
 *   *3         the last score, three more times
 *   # words    a comment
 */

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct scores {
    int64_t *values;
    size_t count, room;
};

static int append(struct scores *scores, int64_t value, int64_t times) {
    if (times < 0) return EINVAL;
    if ((uint64_t)times > SIZE_MAX / 2 / sizeof value - scores->count) return ENOMEM;
    size_t needed = scores->count + times;
    if (needed > scores->room) {
        size_t room = needed + scores->count;
        int64_t *values = realloc(scores->values, room * sizeof value);
        if (!values) return ENOMEM;
        memset(values + scores->count, 0, (room - scores->count) * sizeof value);
        scores->values = values;
        scores->room = room;
    }
    while (scores->count < needed) scores->values[scores->count++] = value;
    return 0;
}

static int read_number(const char **at, int64_t *number) {
    char *end;
    *number = strtoll(*at, &end, 10);
    if (end == *at) return EINVAL;
    *at = end;
    return 0;
}

/* Returns zero, or an errno value. */
int sheet_total(const char *at, int64_t *total) {
    struct scores scores = {0};
    int64_t last = 0, repeats;
    int error = 0;
    while (*at && !error) {
        if (*at == '\n') {
            at++;
        } else if (*at == '#') {
            /* Fault: a comment with no line break after it is read for ever. */
            const char *end = strchr(at, '\n');
            if (end) at = end;
        } else if (*at == '*') {
            /* Fault: a few bytes of input can ask for any amount of memory. */
            at++;
            error = read_number(&at, &repeats);
            if (!error) error = append(&scores, last, repeats);
        } else {
            /* Fault: with no `=`, this reads through a null pointer. */
            at = strchr(at, '=') + 1;
            error = read_number(&at, &last);
            if (!error) error = append(&scores, last, 1);
        }
    }
    *total = 0;
    for (size_t index = 0; index < scores.count && !error; index++) {
        if (__builtin_add_overflow(*total, scores.values[index], total)) error = ERANGE;
    }
    free(scores.values);
    return error;
}
