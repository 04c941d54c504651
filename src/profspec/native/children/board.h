// The threads that listen to boards. Each takes the GIL when it has an order, so unlike a Background it is
// stopped with the GIL let go. All but `boards_forget` need the GIL.
#pragma once

void boards_park(void);
int boards_resume(void);   // 0 or an errno.
void boards_forget(void);  // In a forked child.
