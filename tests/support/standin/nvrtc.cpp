// Passes calls on to the real NVRTC, and appends each cubin's source to it for the stand-in driver.
#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdlib>
#include <cstring>
#include <vector>

#include "files.h"

static void* real_library() {
    // NVRTC asks for its built-in functions by name alone.
    static void* builtins = dlopen(REAL_BUILTINS, RTLD_NOW);
    static void* library = builtins ? dlopen(REAL_NVRTC, RTLD_NOW) : nullptr;
    return library;
}

#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(real_library(), #name))

struct _nvrtcProgram {
    std::string source, name, log, cubin, ptx;
};

static nvrtcResult compile(nvrtcProgram program, int count, const char* const* options) {
    nvrtcProgram real;
    size_t size;
    REAL(nvrtcCreateProgram)(&real, program->source.c_str(), program->name.c_str(), 0, 0, 0);
    nvrtcResult result = REAL(nvrtcCompileProgram)(real, count, options);
    REAL(nvrtcGetProgramLogSize)(real, &size);
    program->log.resize(size - 1);
    REAL(nvrtcGetProgramLog)(real, program->log.data());
    if (result == NVRTC_SUCCESS) {
        REAL(nvrtcGetCUBINSize)(real, &size);
        program->cubin.resize(size);
        REAL(nvrtcGetCUBIN)(real, program->cubin.data());
        REAL(nvrtcGetPTXSize)(real, &size);
        program->ptx.resize(size);
        REAL(nvrtcGetPTX)(real, program->ptx.data());
    }
    REAL(nvrtcDestroyProgram)(&real);
    return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
    std::vector<const char*> words(options, options + count);
    // Three times as quick, where nothing looks at the machine code.
    if (getenv("STANDIN_QUICK")) words.push_back("--Ofast-compile=max");
    std::string given;
    for (const char* word : words) given += word + std::string(" ");
    std::string path = path_for(given + program->source);
    program->cubin = read_file(path + ".cubin");
    if (!program->cubin.empty()) {
        program->log = read_file(path + ".log");
        return NVRTC_SUCCESS;
    }
    nvrtcResult result = compile(program, words.size(), words.data());
    if (!program->cubin.empty()) {
        program->cubin += SOURCE_MARK + program->source + '\0';
        write_file(path + ".log", program->log);
        write_file(path + ".cubin", program->cubin);
    }
    return result;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int headers, const char* const*, const char* const*) {
    *program = new _nvrtcProgram{source, name};
    return headers ? NVRTC_ERROR_INVALID_INPUT : NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
    delete *program;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
    *size = program->cubin.size();
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
    memcpy(cubin, program->cubin.data(), program->cubin.size());
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
    *size = program->ptx.size();
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) {
    memcpy(ptx, program->ptx.data(), program->ptx.size());
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
    *size = program->log.size() + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
    strcpy(log, program->log.c_str());
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion)(major, minor); }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return REAL(nvrtcGetNumSupportedArchs)(count); }
nvrtcResult nvrtcGetSupportedArchs(int* archs) { return REAL(nvrtcGetSupportedArchs)(archs); }
const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }
