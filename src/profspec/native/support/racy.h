// Words that one thread writes while others read them with no lock. These compile to plain loads and stores.
#pragma once

#define RACY(lvalue) __atomic_load_n(&(lvalue), __ATOMIC_RELAXED)
#define SET_RACY(lvalue, value) __atomic_store_n(&(lvalue), value, __ATOMIC_RELAXED)
// Not one step: the writers must exclude each other, by a lock or the GIL.
#define ADD_RACY(lvalue, amount) SET_RACY(lvalue, (lvalue) + (amount))
