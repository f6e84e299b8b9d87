// Loads a cubin. Its kernels' parameters and resources are read from the machine code's own tables,
// and g++ builds the source that follows it.
#pragma once

#include "grid.h"
#include "memory.h"

struct CUfunc_st {
    CUcontext context;
    std::string name;
    int registers = 0, local_bytes = 0, shared_bytes = 0, most_threads = 1024;
    // Each one's offset and size.
    std::vector<std::pair<size_t, size_t>> params;
    Entry entry;
    SharedMemory* shared;
    unsigned launches = 0;

    size_t param_bytes() const {
        return params.empty() ? 0 : params.back().first + params.back().second;
    }

    // Blocks that fit on one multiprocessor. A warp's registers come in units of 256.
    int occupancy(int threads, size_t dynamic) const {
        int warps = (threads + 31) / 32, each = (registers * 32 + 255) / 256 * 256;
        int memory = attribute(context, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
        return std::min({
            attribute(context, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
            attribute(context, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / 32 / warps,
            attribute(context, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR) / each / warps,
            int(memory / std::max<size_t>(1, shared_bytes + dynamic)),
        });
    }
};

struct CUmod_st {
    CUcontext context;
    std::map<std::string, CUfunction> functions;
};

static Handles<CUmod_st> modules{"modules"};
static Handles<CUfunc_st> functions{"functions"};

struct Cubin {
    const char* bytes;
    const Elf64_Ehdr& header = *reinterpret_cast<const Elf64_Ehdr*>(bytes);

    template <class T> T at(size_t offset) const {
        T value;
        return memcpy(&value, bytes + offset, sizeof value), value;
    }

    Elf64_Shdr section(size_t k) const {
        return at<Elf64_Shdr>(header.e_shoff + k * header.e_shentsize);
    }

    // Of size zero if there is none.
    Elf64_Shdr section(const std::string& name) const {
        const char* names = bytes + section(header.e_shstrndx).sh_offset;
        for (size_t k = 0; k < header.e_shnum; k++)
            if (name == names + section(k).sh_name) return section(k);
        return {};
    }

    // CUDA 13 has moved it, in version 8 of the format.
    int capability() const { return header.e_flags >> 8 * (header.e_ident[EI_ABIVERSION] >= 8) & 0xFF; }

    const char* end() const {
        return bytes + std::max(header.e_shoff + header.e_shnum * header.e_shentsize,
                                header.e_phoff + header.e_phnum * header.e_phentsize);
    }

    // Calls `visit(attribute, offset)` for those records of an ".nv.info" section that have a body.
    template <class F> void records(const std::string& name, F visit) const {
        Elf64_Shdr info = section(name);
        for (size_t place = info.sh_offset; place < info.sh_offset + info.sh_size; place += 4)
            if (bytes[place] == 4) {
                visit(bytes[place + 1], place + 4);
                place += at<uint16_t>(place + 2);
            }
    }

    std::vector<CUfunc_st> kernels() const {
        enum { MAX_THREADS = 0x05, FRAME_SIZE = 0x11, PARAMETER = 0x17, REGISTERS = 0x2F };
        constexpr int IS_ENTRY = 0x10;
        std::vector<CUfunc_st> found;
        Elf64_Shdr symbols = section(".symtab");
        for (uint32_t k = 0; k < symbols.sh_size / sizeof(Elf64_Sym); k++) {
            auto symbol = at<Elf64_Sym>(symbols.sh_offset + k * sizeof(Elf64_Sym));
            if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || !(symbol.st_other & IS_ENTRY)) continue;
            CUfunc_st& kernel = found.emplace_back();
            kernel.name = bytes + section(symbols.sh_link).sh_offset + symbol.st_name;
            kernel.shared_bytes = section(".nv.shared." + kernel.name).sh_size;
            records(".nv.info", [&](int kind, size_t body) {
                if (at<uint32_t>(body) != k) return;
                if (kind == REGISTERS) kernel.registers = at<int>(body + 4);
                if (kind == FRAME_SIZE) kernel.local_bytes = at<int>(body + 4);
            });
            records(".nv.info." + kernel.name, [&](int kind, size_t body) {
                if (kind == MAX_THREADS) kernel.most_threads = at<int>(body);
                if (kind != PARAMETER) return;
                size_t ordinal = at<uint16_t>(body + 4);
                kernel.params.resize(std::max(kernel.params.size(), ordinal + 1));
                kernel.params[ordinal] = {at<uint16_t>(body + 6), at<uint32_t>(body + 8) >> 18};
            });
        }
        return found;
    }
};

// `asm("a.b %0, %1;" : "=f"(y) : "h"(x))` becomes `ptx_a_b(y, x)`, which device.h must define.
static void replace_ptx(std::string& text) {
    // The instructions on tiles, if their operands are written just so.
    const std::string products[] = {
        R"*(asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(b0)))*",
        R"*(asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(c0), "+d"(c1), "+d"(c2), "+d"(c3) : "d"(a0), "d"(a1), "d"(b0)))*"};
    for (const std::string& product : products)
        if (size_t at = text.find(product); at != text.npos)
            text.replace(at, product.size(), "ptx_mma(c0, c1, c2, c3, a0, a1, b0)");
    for (size_t at = 0; (at = text.find("asm(", at)) != text.npos; at++) {
        char op[64], to[64], from[64], other[64] = "";
        int length = 0;
        sscanf(&text[at], R"*(asm("%63s %%0, %%1;" : "=%*c"(%63[^)]) : "%*c"(%63[^)]))%n)*", op, to,
               from, &length);
        if (!length)
            sscanf(&text[at],
                   R"*(asm("%63s %%0, %%1, %%2;" : "=%*c"(%63[^)]) : "%*c"(%63[^)]), "%*c"(%63[^)]))%n)*",
                   op, to, from, other, &length);
        if (!length) continue;
        std::replace(op, op + strlen(op), '.', '_');
        text.replace(at, length, std::string("ptx_") + op + "(" + to + ", " + from +
                                 (*other ? ", " : "") + other + ")");
    }
}

// A shared object with `standin_<name>` for each kernel.
static std::string build(std::string text, const std::vector<CUfunc_st>& kernels) {
    replace_ptx(text);
    for (const CUfunc_st& kernel : kernels) {
        text += "\nSTANDIN_ENTRY(" + kernel.name;
        for (auto [offset, size] : kernel.params) text += ", Param{p + " + std::to_string(offset) + "}";
        text += ")";
    }
    std::string path = path_for(text), library = path + ".so";
    if (!access(library.c_str(), R_OK)) return library;
    write_file(path + ".cu", text);
    std::string partial = temporary(library), log = temporary(path + ".errors");
    std::string command = "exec " COMPILE " '" + path + ".cu' -lgcc -o '" + partial + "' 2>'" + log + "'";
    const char* words[] = {"sh", "-c", command.c_str(), nullptr};
    pid_t child;
    int status = -1;
    if (!posix_spawnp(&child, "sh", nullptr, nullptr, const_cast<char**>(words), environ))
        while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    std::string errors = read_file(log);
    unlink(log.c_str());
    if (status) throw Fault{CUDA_ERROR_INVALID_IMAGE, "g++ refused a kernel: " + errors};
    rename(partial.c_str(), library.c_str());
    return library;
}

static CUmodule load(const char* image) {
    require(!memcmp(image, ELFMAG, SELFMAG), "not a cubin", CUDA_ERROR_INVALID_IMAGE);
    Cubin cubin{image};
    int built = cubin.capability(), wanted = current()->capability;
    require(built / 10 == wanted / 10 && built <= wanted, "a cubin for another architecture",
            CUDA_ERROR_NO_BINARY_FOR_GPU);
    require(!strncmp(cubin.end(), SOURCE_MARK, strlen(SOURCE_MARK)),
            "the cubin has no source: NVRTC was loaded before the stand-in", CUDA_ERROR_INVALID_IMAGE);
    std::vector<CUfunc_st> kernels = cubin.kernels();
    std::string path = build(cubin.end() + strlen(SOURCE_MARK), kernels);
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library) throw Fault{CUDA_ERROR_INVALID_IMAGE, dlerror()};

    static std::map<void*, SharedMemory> memories;
    SharedMemory& shared = memories[library];
    auto connect = reinterpret_cast<void (*)(Machine*, char**, char**)>(dlsym(library, "standin"));
    connect(&machine, &shared.start, &shared.end);
    CUmodule module = modules.make();
    for (CUfunc_st& kernel : kernels) {
        kernel.context = module->context, kernel.shared = &shared;
        kernel.entry.call = reinterpret_cast<decltype(Entry::call)>(
            dlsym(library, ("standin_" + kernel.name).c_str()));
        *(module->functions[kernel.name] = functions.make()) = kernel;
    }
    return module;
}

static void launch(CUstream stream, CUfunction handle, Triple size, Triple block, unsigned dynamic,
                   void** values, void** extra) {
    CUfunc_st& kernel = *functions[handle];
    require(kernel.context == current(), "another context's kernel", CUDA_ERROR_INVALID_HANDLE);
    require(size.x && size.y && size.z && size.x <= INT32_MAX && size.y <= 65535 && size.z <= 65535,
            "a bad size of grid");
    size_t threads = size_t(block.x) * block.y * block.z;
    require(threads && threads <= size_t(kernel.most_threads) && block.z <= 64, "a bad size of block");
    require(kernel.occupancy(threads, 0), "too many registers", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    require(!dynamic && !extra, "the stand-in lacks dynamic shared memory and packed parameters");
    std::string params(kernel.param_bytes(), 0);
    for (auto [offset, length] : kernel.params) memcpy(&params[offset], *values++, length);
    auto grid = std::make_shared<Grid>();
    grid->name = kernel.name, grid->params = params;
    grid->entry = kernel.entry, grid->shared = kernel.shared;
    grid->size = size, grid->block_size = block;
    grid->dice.seed(std::hash<std::string>()(kernel.name) % 1000003 + 7919 * kernel.launches++);
    enqueue(stream, [=](Instant deadline) { return grid->advance(deadline); });
    counters["kernels"]++, counters["last_blocks"] = size_t(size.x) * size.y * size.z;
    // Whatever looks like a pointer is taken for one.
    for (size_t offset = 0; offset + 8 <= params.size(); offset += 8) {
        const void* word;
        memcpy(&word, &params[offset], 8);
        if (in_arena(word)) use(stream, word, 0, stream->context);
    }
}
