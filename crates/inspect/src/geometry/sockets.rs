//! The kernel's table of TCP sockets. Reading it opens no connection.

use std::{
    fs,
    io::{BufRead, BufReader},
};

const LISTENING: &str = "0A";
const ESTABLISHED: &str = "01";
/// 127.0.0.1 and ::1, as a little-endian kernel prints them.
const LOOPBACKS: [&str; 2] = ["0100007F", "00000000000000000000000001000000"];
const MOST_DESCRIPTORS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Socket {
    pub inode: u64,
    pub port: u16,
    /// `None` while it listens.
    pub peer_port: Option<u16>,
    /// Its peer has another address.
    pub leaves_node: bool,
    pub is_on_loopback: bool,
}

fn parse(line: &str) -> Option<Socket> {
    let fields: Vec<&str> = line.split_ascii_whitespace().collect();
    let &[
        _,
        local,
        remote,
        state @ (LISTENING | ESTABLISHED),
        _,
        _,
        _,
        _,
        _,
        inode,
        ..,
    ] = fields.as_slice()
    else {
        return None;
    };
    let ((address, port), (peer, peer_port)) = (local.split_once(':')?, remote.split_once(':')?);
    let is_connected = state == ESTABLISHED;
    Some(Socket {
        inode: inode.parse().ok()?,
        port: u16::from_str_radix(port, 16).ok()?,
        peer_port: u16::from_str_radix(peer_port, 16)
            .ok()
            .filter(|_| is_connected),
        leaves_node: is_connected && address != peer,
        is_on_loopback: LOOPBACKS.contains(&address),
    })
}

/// Those that listen or are connected.
pub fn all() -> Vec<Socket> {
    let files = ["tcp", "tcp6"].map(|name| fs::File::open(format!("/proc/self/net/{name}")));
    let lines = files
        .into_iter()
        .flatten()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.filter_map(|line| parse(&line)).collect()
}

/// What the process's descriptors lead to.
pub fn open_files(pid: u32) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .flatten();
    let files = descriptors
        .take(MOST_DESCRIPTORS)
        .flat_map(|it| fs::read_link(it.path()));
    files
        .map(|file| file.to_string_lossy().into_owned())
        .collect()
}

pub fn inodes_of(pid: u32) -> Vec<u64> {
    let inode = |file: &String| {
        file.strip_prefix("socket:[")?
            .strip_suffix(']')?
            .parse()
            .ok()
    };
    open_files(pid).iter().filter_map(inode).collect()
}

pub fn of_process(pid: u32) -> Vec<Socket> {
    let own = inodes_of(pid);
    let mut sockets = if own.is_empty() { Vec::new() } else { all() };
    sockets.retain(|socket| own.contains(&socket.inode));
    sockets
}

impl Socket {
    pub fn listens(&self) -> bool {
        self.peer_port.is_none()
    }

    pub fn listens_at(&self, port: u16) -> bool {
        self.port == port && self.listens()
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_listener_is_found_among_its_processs_sockets() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let socket = all().into_iter().find(|it| it.listens_at(port)).unwrap();
        assert!(inodes_of(std::process::id()).contains(&socket.inode));
    }
}
