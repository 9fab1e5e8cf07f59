//! Where a rendezvous address leads. No name server is asked, since that opens a connection.

use std::{fs, net::IpAddr};

use host::hostlist;
use nix::unistd::gethostname;
use preflight_core::model::{environment::Environment, geometry::Host};

use super::network;

pub fn is_loopback(address: &str) -> bool {
    let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
    matches!(
        address,
        "" | "localhost" | "localhost.localdomain" | "ip6-localhost"
    ) || address.parse().is_ok_and(is_local)
}

/// As `SLURM_NODELIST` is.
pub fn is_list(address: &str) -> bool {
    address.contains(['[', ',']) && !address.contains(':')
}

/// `node` is this one's name in Slurm, and `environment` its task's.
pub fn locate(address: &str, node: &str, environment: &Environment) -> Host {
    if is_loopback(address) {
        return Host::Loopback;
    }
    // A heterogeneous job has a list for each part.
    let lists: Vec<&str> = environment
        .pairs()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SLURM_JOB_NODELIST"))
        .filter_map(|(_, list)| list.to_str())
        .collect();
    let hostname = gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let by_name = |name: &str| {
        if name == node || name == hostname || Some(name) == hostname.split('.').next() {
            return Some(Host::ThisNode);
        }
        let is_listed = lists.iter().any(|list| hostlist::contains(list, name));
        is_listed.then_some(Host::OtherNodeOfJob)
    };
    let by_any_name = |name: &str| match name.parse::<IpAddr>() {
        Ok(ip) => network::own_addresses()
            .contains(&ip)
            .then_some(Host::ThisNode),
        Err(_) => node_names_in(name).into_iter().find_map(by_name),
    };
    let by_alias = || {
        let hosts = fs::read_to_string("/etc/hosts").ok()?;
        let lines = hosts.lines().filter(|line| line.contains(address));
        let entries = lines.map(|line| {
            line.split('#')
                .next()
                .unwrap_or_default()
                .split_whitespace()
        });
        entries
            .filter(|entry| entry.clone().any(|word| word == address))
            .flatten()
            .find_map(by_any_name)
    };
    let other = if address.parse::<IpAddr>().is_ok() {
        Host::OtherAddress
    } else {
        Host::OtherName
    };
    by_any_name(address).or_else(by_alias).unwrap_or(other)
}

/// Sites name a node's other interfaces after it: `gpu01-ib`, `ib-gpu01`, `gpu01i`, `gpu01.hsn`.
fn node_names_in(name: &str) -> Vec<&str> {
    let short = name.split('.').next().unwrap_or(name);
    let mut names = vec![
        name,
        short,
        short.trim_end_matches(|it: char| it.is_ascii_alphabetic()),
    ];
    names.extend(short.rsplit_once('-').map(|(start, _)| start));
    names.extend(short.split_once('-').map(|(_, end)| end));
    names.retain(|name| !name.is_empty());
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_known_by_the_names_of_its_interfaces() {
        let environment = Environment::new(["SLURM_JOB_NODELIST=n[0001-4096]"]);
        for (address, host) in [
            ("127.0.1.1", Host::Loopback),
            ("n0007", Host::ThisNode),
            ("n0007-ib0.example.org", Host::ThisNode),
            ("n0007i", Host::ThisNode),
            ("ib-n4096", Host::OtherNodeOfJob),
            ("n4097", Host::OtherName),
            ("n00070", Host::OtherName),
            ("192.0.2.250", Host::OtherAddress),
        ] {
            assert_eq!(locate(address, "n0007", &environment), host, "{address}");
        }
    }
}
