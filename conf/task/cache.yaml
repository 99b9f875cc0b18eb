name: cache
_target_: stoker.tasks.cache.CacheReport
clear: null # media or all
