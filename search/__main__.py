from _dllm_search import main

main()
