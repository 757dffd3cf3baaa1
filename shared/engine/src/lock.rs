use std::sync::{Mutex, MutexGuard};

/// No lock is held across an await or a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic under the lock")
}
