// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Output that TCP sends from the user's own memory. It may read that again until the peer has acknowledged it, so a
// Send or Write that TCP has taken waits here for the loans made up to then. Later ones wait too, to keep their order.
// The end of a connection waits for its last loan; linger.cc sees to it that this comes.
#include "soft/iwarp/driver.h"

namespace rp::iwarp {

struct Loan : os_loan {
    Connection* connection;
    Loan* next;
    bool is_back;
    iwarp_requests waiting;
};

namespace {

void on_returned(void* context)
{
    Connection& connection = *static_cast<Loan*>(context)->connection;
    static_cast<Loan*>(context)->is_back = true;
    while (connection.oldest_loan != nullptr && connection.oldest_loan->is_back) {
        Loan* loan = std::exchange(connection.oldest_loan, connection.oldest_loan->next);
        for (rp_wr* wr = loan->waiting.head; wr != nullptr;)
            core_complete(std::exchange(wr, os_wr_of(wr)->next), RP_OK, connection.ep->qp_number);
        deallocate(connection.loop(), loan);
    }
    if (connection.oldest_loan != nullptr)
        return;
    if (connection.state == State::established)
        iwarp_stream_defer(connection.stream, nullptr);
    else if (connection.owes_stop)
        core_ep_stopped(connection.ep);
}

} // namespace

// The loop keeps one ready, so an offer that the system declines costs no allocation.
os_loan* offer_loan(Driver& driver)
{
    if (driver.next_loan == nullptr) {
        Loan* loan = driver.next_loan = allocate<Loan>(driver.loop);
        if (loan == nullptr)
            return nullptr;
        loan->scratch = {driver.io->staging, sizeof driver.io->staging};
        rp_task_init(&loan->returned, on_returned, loan);
    }
    return driver.next_loan;
}

void record_loan(Connection& connection)
{
    Loan* loan = std::exchange(connection.driver().next_loan, nullptr);
    loan->connection = &connection;
    (connection.oldest_loan != nullptr ? connection.newest_loan->next : connection.oldest_loan) = loan;
    connection.newest_loan = loan;
    iwarp_stream_defer(connection.stream, &loan->waiting);
    connection.driver().count(COUNT_iwarp_loans);
}

void withdraw_offer(Driver& driver)
{
    deallocate(driver.loop, driver.next_loan);
}

} // namespace rp::iwarp
