kernel void add_one(global int *values) { atomic_inc(values + get_global_id(0)); }
kernel void twice(global int *values) { values[get_global_id(0)] *= 2; }
