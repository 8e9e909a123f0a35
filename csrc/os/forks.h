/* Descriptors that a forked child must not keep. A lock belongs to the open file, which a child
 * shares, so a data loader's worker could otherwise hold it long after its parent was killed. */
#ifndef WB_OS_FORKS_H
#define WB_OS_FORKS_H

typedef struct wb_uninherited {
    int *fd; /* a child closes it, and finds -1 there */
    struct wb_uninherited *next;
} wb_uninherited;

/* No thread forks between these two. Open and add, or remove and close, in one such pause. */
void wb_forks_pause(void);
void wb_forks_resume(void);
void wb_uninherited_add(wb_uninherited *entry, int *fd);
void wb_uninherited_remove(const wb_uninherited *entry);

#endif
