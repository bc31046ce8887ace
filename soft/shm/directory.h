// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The names of a fabric that is a directory. It joins processes that share nothing else, such as containers.
//
// A socket's file would outlive a listener that is killed. So a name is a lock on one byte of the directory itself,
// and a caller knocks: it listens on a file that bears the name, and the name's holder, told by inotify, connects to
// it. That file lasts for the length of a handshake. Its maker holds a lock too, and whoever finds it without one
// removes it. Those who may write in the directory may knock and answer.
#pragma once

#include "soft/shm/descriptor.h"
#include "soft/shm/name.h"

namespace rp::shm {

// A call that returns an int gives 0 or an errno.
class Directory {
public:
    // Removes its file when it ends.
    class Knock : Pinned {
    public:
        ~Knock() { end(); }
        void end();

    private:
        friend Directory;

        int directory_ = -1;
        Descriptor lock_;
        char file_[48] = "";
    };

    struct Answerer {
        virtual bool holds(Name name) = 0;
        virtual void on_caller(Name name, Descriptor socket) = 0;

    protected:
        ~Answerer() = default;
    };

    [[nodiscard]] int open(const char* path);
    explicit operator bool() const { return static_cast<bool>(directory_); }

    [[nodiscard]] int claim(Name name, Descriptor& lock) const;
    bool is_claimed(Name name) const;

    [[nodiscard]] int knock(Name name, Knock& knock, Descriptor& listener) const;
    // An inotify descriptor that is readable after each knock.
    [[nodiscard]] int watch(Descriptor& events) const;
    // Fails if a knock for `answerer` could not be answered yet.
    [[nodiscard]] int answer(Answerer& answerer) const;

private:
    int answer_one(const char* file, Answerer& answerer) const;

    Descriptor directory_;
};

} // namespace rp::shm
