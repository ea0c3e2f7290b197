// glibc's _dl_find_object, as far as gcc's unwinder uses it, for one statically linked program.
#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>

// The unwinder refers to this weakly, which would not take it out of the archive.
void *const needed = pthread_once;

struct found { unsigned long long flags; void *start, *end, *link_map, *eh_frame; };

static int note_eh_frame(struct dl_phdr_info *program, size_t size, void *result) {
    for (int i = 0; i < program->dlpi_phnum; i++)
        if (program->dlpi_phdr[i].p_type == PT_GNU_EH_FRAME)
            ((struct found *)result)->eh_frame = (void *)(program->dlpi_addr + program->dlpi_phdr[i].p_vaddr);
    return 1;
}

int _dl_find_object(void *address, struct found *result) {
    *result = (struct found){0};
    dl_iterate_phdr(note_eh_frame, result);
    return 0;
}
