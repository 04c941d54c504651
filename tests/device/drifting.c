// drifting PPM: feeds the timebase a clock that runs that much fast, and prints, for commands that start a second
// after the latest reading, the worst true error, and whether each lay within its bound.
#include <stdio.h>
#include <stdlib.h>

#include "device/timebase.c"

int main(int count, char **arguments) {
    double rate = 1 + atof(arguments[1]) / 1e6;
    Timebase timebase = {0};
    long long worst = 0, bounded = 1;
    for (int64_t host = 1000000000; host < 21000000000; host += 1000000) {
        int64_t jump = host > 15000000000 ? 3000000000 : 0, error;
        timebase_observe(&timebase, host - 500 - rand() % 3000, (int64_t)(host * rate) + jump + 42000000000000,
                         host + 500 + rand() % 20000);
        for (int64_t later = 0; later <= 1000000000; later += 1000000000) {
            int64_t device = (int64_t)((host + later) * rate) + jump + 42000000000000;
            long long wrong = llabs(timebase_map(&timebase, device, &error) - (host + later));
            bounded &= wrong <= error;
            if (host > 5000000000 && wrong > worst) worst = wrong;
        }
    }
    printf("%lld %lld\n", worst, bounded);
}
