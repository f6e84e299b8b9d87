// What a kernel that g++ has built shares with the stand-in driver that runs it.
#pragma once

struct Triple {
    unsigned x, y, z;
};

// What the lanes of a warp brought to one collective operation. Absent lanes bring poison.
struct Meeting {
    unsigned long long values[32];
    unsigned present;
};

struct Machine {
    Triple thread, block, block_size, grid_size;
    unsigned lane;
    // Each turn of a loop burns one. At zero the thread gives way, so that spinning makes progress.
    int fuel;
    void (*give_way)();
    // Gives way now and then, where a real thread could be overtaken.
    void (*stumble)();
    // Gives the number of the block's threads whose `vote` was true.
    int (*barrier)(int vote, int line);
    const Meeting* (*meet)(unsigned mask, unsigned long long value, int line);
};

// Exported for each kernel, as `standin_<name>`.
struct Entry {
    void (*call)(const char* params);
};
