//! `CUDA_VISIBLE_DEVICES`, read as CUDA reads it.

pub const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
pub const ORDER: &str = "CUDA_DEVICE_ORDER";
pub const PCI_ORDER: &str = "PCI_BUS_ID";

/// The first entry fixes the kind, and the first entry that is not of that kind ends the list.
#[derive(Clone, Debug, PartialEq)]
pub enum Mask {
    /// Empty or `-1`: no GPU, on purpose.
    Hidden,
    /// Empty if the first entry is not a number.
    Indexes(Vec<u32>),
    /// `GPU-…`, whole or as a prefix.
    Uuids(Vec<String>),
    Mig,
}

impl Mask {
    pub fn parse(text: &str) -> Self {
        let entries = || text.split(',').map(str::trim);
        match entries().next().unwrap_or_default() {
            _ if text.trim().is_empty() => Self::Hidden,
            "-1" => Self::Hidden,
            // Slurm lists whole GPUs before instances, and newer drivers take both.
            _ if entries().any(|entry| entry.starts_with("MIG-")) => Self::Mig,
            first if first.starts_with("GPU-") => {
                Self::Uuids(entries().take_while(|entry| entry.starts_with("GPU-")).map(str::to_owned).collect())
            }
            _ => Self::Indexes(entries().map_while(leading_number).collect()),
        }
    }
}

/// CUDA ignores whatever follows the digits, so `0-3` is 0.
fn leading_number(entry: &str) -> Option<u32> {
    let entry = entry.strip_prefix('+').unwrap_or(entry);
    entry[..entry.find(|character: char| !character.is_ascii_digit()).unwrap_or(entry.len())].parse().ok()
}

/// The positions that `indexes` select among `count` GPUs: those before the first that is out of range, and none
/// at all if one of them is repeated.
pub fn select(indexes: &[u32], count: usize) -> Vec<usize> {
    let valid: Vec<usize> = indexes.iter().map(|index| *index as usize).take_while(|index| *index < count).collect();
    let repeats = (1..valid.len()).any(|at| valid[..at].contains(&valid[at]));
    if repeats { Vec::new() } else { valid }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_select_what_cuda_selects() {
        let table: [(&str, &[usize]); 14] = [
            ("2,1", &[2, 1]),
            ("0,2,-1,1", &[0, 2]),
            ("1,4,0", &[1]),
            ("0, 1", &[0, 1]),
            ("1gpu2", &[1]),
            ("0 1", &[0]),
            ("0-3", &[0]),
            ("0,GPU-ab", &[0]),
            ("0,0", &[]),
            ("\"0\"", &[]),
            ("[0,1]", &[]),
            ("all", &[]),
            (",0", &[]),
            ("99999999999", &[]),
        ];
        for (text, expected) in table {
            let Mask::Indexes(indexes) = Mask::parse(text) else { panic!("{text} is not read as numbers") };
            assert_eq!(select(&indexes, 4), expected, "{text}");
        }
    }

    #[test]
    fn the_other_kinds_are_told_apart() {
        assert_eq!(["", " ", "-1", "-1,0"].map(Mask::parse), [const { Mask::Hidden }; 4]);
        assert_eq!(Mask::parse("GPU-ab, GPU-cd,0,GPU-ef"), Mask::Uuids(vec!["GPU-ab".into(), "GPU-cd".into()]));
        assert_eq!(["MIG-ab", "MIG-GPU-ab/1/0", "0,MIG-ab"].map(Mask::parse), [const { Mask::Mig }; 3]);
    }
}
