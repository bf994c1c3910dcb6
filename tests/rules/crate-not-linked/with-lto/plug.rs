#[used] #[link_section = "cmds"] static HELLO: u32 = 7;
