#[used] #[link_section = "cmds"] static OWN: u32 = 1;
extern "C" { static __start_cmds: u32; static __stop_cmds: u32; }
fn count() -> usize { (&raw const __stop_cmds as usize - &raw const __start_cmds as usize) / 4 }

fn main() { assert_eq!(count(), 2); }
