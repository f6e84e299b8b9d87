// The folder in which both libraries keep what they have compiled. Processes share it.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <string>

// A path without a suffix, which depends on all of `content`.
static std::string path_for(const std::string& content) {
    return FOLDER "/built/" + std::to_string(std::hash<std::string>()(content));
}

static std::string temporary(const std::string& path) {
    static std::atomic<int> made;
    return path + "." + std::to_string(getpid()) + "." + std::to_string(made++);
}

// Empty if there is no such file.
static std::string read_file(const std::string& path) {
    std::string content;
    if (FILE* file = fopen(path.c_str(), "rb")) {
        char chunk[1 << 14];
        while (size_t size = fread(chunk, 1, sizeof chunk, file)) content.append(chunk, size);
        fclose(file);
    }
    return content;
}

static void write_file(const std::string& path, const std::string& content) {
    std::string partial = temporary(path);
    if (FILE* file = fopen(partial.c_str(), "wb")) {
        fwrite(content.data(), 1, content.size(), file);
        if (!fclose(file)) rename(partial.c_str(), path.c_str());
    }
}

// Follows a cubin's last byte. After it come the source and a NUL.
constexpr char SOURCE_MARK[] = "\n// source of this cubin:\n";
