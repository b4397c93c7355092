extends: dflash
name: drafted
samplers:
  dflash: {block_size: [2, 8]}
search: {examples: 3, confirm: 3}
