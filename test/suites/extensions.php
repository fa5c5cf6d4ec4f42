<?php
// The FFI and readline extensions free what libc and libedit allocated.
$libc = FFI::cdef('char* strdup(const char*); void free(void*);', 'libc.so.6');
for ($size = 10; $size < 20000000; $size *= 4) {
    $text = str_repeat('é', $size);
    $libc->free($libc->strdup($text));
    readline_add_history(substr($text, 0, 100));
    echo md5(iconv('UTF-8', 'UTF-16', $text)), "\n";
}
echo readline_info('library_version') !== '' ? 'readline' : '', (new finfo())->buffer('%PDF-1.4'), "\n";
