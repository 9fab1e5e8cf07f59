//! Passes on the signals that reached a task while it waited for us, once its program handles them.
//!
//! A script that saves its state on SIGUSR1 sets its handler in its first lines. Without our wait,
//! it would have had one by the time that the signal came.

use std::{
    fs,
    sync::{
        OnceLock,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use host::procfs::status_field;

const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// A program that has set no handler by then is spared the signal.
const PATIENCE: Duration = Duration::from_secs(30);

struct Pending {
    pid: i32,
    signal: i32,
    until: Instant,
}

pub fn start(pid: i32, signals: Vec<i32>) {
    static COURIER: OnceLock<Sender<Pending>> = OnceLock::new();
    let courier = COURIER.get_or_init(|| {
        let (sender, receiver) = mpsc::channel();
        let _ = thread::Builder::new().spawn(move || deliver(&receiver));
        sender
    });
    for signal in signals
        .into_iter()
        .filter(|signal| pid > 0 && (1..=64).contains(signal))
    {
        let _ = courier.send(Pending {
            pid,
            signal,
            until: Instant::now() + PATIENCE,
        });
    }
}

fn deliver(arrivals: &Receiver<Pending>) {
    let mut waiting: Vec<Pending> = Vec::new();
    loop {
        match arrivals.recv_timeout(if waiting.is_empty() {
            Duration::MAX
        } else {
            BETWEEN_LOOKS
        }) {
            Ok(pending) => waiting.push(pending),
            Err(RecvTimeoutError::Timeout) => waiting.retain(|pending| !is_settled(pending)),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// Sends the signal if the program has a handler for it. True if there is nothing more to wait for.
fn is_settled(Pending { pid, signal, until }: &Pending) -> bool {
    let Ok(status) = fs::read(format!("/proc/{pid}/status")) else {
        return true;
    };
    let status = String::from_utf8_lossy(&status);
    // Before its `exec`, the handlers are slurmstepd's.
    let has_started =
        status_field(&status, "Name").is_some_and(|name| !name.starts_with("slurmstepd"));
    let handled = status_field(&status, "SigCgt")
        .and_then(|set| u64::from_str_radix(set, 16).ok())
        .unwrap_or(0);
    if has_started && handled & (1 << (signal - 1)) != 0 {
        // SAFETY: it takes two numbers. nix's own `kill` knows no real-time signals.
        unsafe { libc::kill(*pid, *signal) };
        return true;
    }
    Instant::now() >= *until
}
