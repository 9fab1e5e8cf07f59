//! The Slurm releases whose SPANK interface the plugin is known to fit.
#![forbid(unsafe_code)]

/// The major number of each release's API, and the release as year and month.
pub const KNOWN: [(u32, (u32, u32)); 8] = [
    (38, (22, 5)),
    (39, (23, 2)),
    (40, (23, 11)),
    (41, (24, 5)),
    (42, (24, 11)),
    (43, (25, 5)),
    (44, (25, 11)),
    (45, (26, 5)),
];

/// The version to declare to a Slurm whose `slurm_api_version()` is `host_api`, from a plugin built
/// against the headers of version `built`. Slurm loads a plugin only if the year and month are its
/// own.
pub fn declared(built: u32, host_api: Option<u32>) -> u32 {
    let number = |(year, month): (u32, u32)| year << 16 | month << 8;
    // Headers that are not in the table may belong to a release that kept the API number of one
    // that is.
    let built_is_known = KNOWN
        .iter()
        .any(|(_, release)| number(*release) == built & !0xff);
    let host = KNOWN
        .iter()
        .find(|(api, _)| Some(*api) == host_api.map(|version| version >> 16));
    host.filter(|_| built_is_known)
        .map_or(built, |(_, release)| number(*release))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLURM_22_05_8: u32 = 0x16_05_08;
    const SLURM_26_11_1: u32 = 0x1a_0b_01;

    #[test]
    fn a_known_host_gets_its_own_release() {
        assert_eq!(declared(SLURM_22_05_8, Some(40 << 16)), 0x17_0b_00);
        assert_eq!(declared(SLURM_22_05_8, Some(45 << 16)), 0x1a_05_00);
    }

    #[test]
    fn an_unknown_host_is_left_to_refuse_the_plugin() {
        assert_eq!(declared(SLURM_22_05_8, Some(46 << 16)), SLURM_22_05_8);
        assert_eq!(declared(SLURM_22_05_8, None), SLURM_22_05_8);
    }

    #[test]
    fn a_rebuild_against_a_new_release_loads_there_whatever_its_api() {
        for api in [45, 46] {
            assert_eq!(declared(SLURM_26_11_1, Some(api << 16)), SLURM_26_11_1);
        }
    }
}
