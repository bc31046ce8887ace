// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "os/os.h"

#include <mutex>
#include <string>
#include <utility>

namespace rp::test {

// Keeps what an idle loop logs from now on. It must outlive that loop.
class LoopLog {
public:
    explicit LoopLog(rp_loop* loop) : ops_{*core_loop_env(loop)->ops, this}
    {
        ops_.log = [](os_env* env, const char* line) {
            LoopLog& self = *static_cast<const Ops*>(env->ops)->owner;
            const std::lock_guard lock{self.mutex_};
            (self.lines_ += line) += '\n';
        };
        core_loop_env(loop)->ops = &ops_;
    }

    std::string take()
    {
        const std::lock_guard lock{mutex_};
        return std::exchange(lines_, {});
    }

    // How often these words are in what has not been taken.
    size_t count(const std::string& words)
    {
        const std::lock_guard lock{mutex_};
        size_t found = 0;
        for (size_t at = lines_.find(words); at != std::string::npos; at = lines_.find(words, at + 1))
            ++found;
        return found;
    }

private:
    struct Ops : os_env_ops {
        LoopLog* owner;
    };

    Ops ops_;
    std::mutex mutex_;
    std::string lines_;
};

} // namespace rp::test
